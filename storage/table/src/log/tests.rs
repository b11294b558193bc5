//! Log files written and read back, whole and damaged. Also builds the blocks that only other engines write.

use std::fs;
use std::sync::Arc;

use apache_avro::types::Value as Datum;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat;
use rand::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::avro::binary::{put_bytes, put_long};
use crate::avro::{self, AvroField, AvroType, Form, RowDecoder, RowEncoder, Slot};
use crate::file::{DataFile, FileFormat, FileWriter};
use crate::read::Value;
use crate::store::LocalStore;
use crate::{Error, HudiColumn, InstantTime, META_COLUMNS, Result, Storage};

/// A block with no seal.
pub(crate) fn foreign_block(block_type: u32, instant: InstantTime, more: &[(usize, &str)], content: &[u8]) -> Vec<u8> {
    let mut body = [FORMAT_VERSION, block_type, more.len() as u32 + 1].map(u32::to_be_bytes).concat();
    for (key, value) in [&[(header::INSTANT, &*instant.to_string())], more].concat() {
        body.extend([key as u32, value.len() as u32].map(u32::to_be_bytes).concat());
        body.extend(value.as_bytes());
    }
    body.extend([&(content.len() as u64).to_be_bytes(), content, &[0; 4]].concat());
    let length = body.len() as u64 + 8;
    [MAGIC.as_slice(), &length.to_be_bytes(), &body, &(length + 6).to_be_bytes()].concat()
}

/// `columns` include the meta columns.
pub(crate) fn foreign_rows(instant: InstantTime, columns: &[HudiColumn], rows: &[ArrayRef], partial: bool) -> Vec<u8> {
    let schema = avro::write_schema("t", columns);
    let fields = avro::read_fields(&schema, "").unwrap();
    let mut content = [CONTENT_VERSION, rows[0].len() as u32].map(u32::to_be_bytes).concat();
    for row in 0..rows[0].len() {
        let mut record = Vec::new();
        RowEncoder::new(&fields, rows).unwrap().put(row, &mut record);
        content.extend([(record.len() as u32).to_be_bytes().into(), record].concat());
    }
    let headers = [(header::SCHEMA, &*schema), (header::IS_PARTIAL, &*partial.to_string())];
    foreign_block(block_type::AVRO, instant, &headers, &content)
}

pub(crate) fn foreign_parquet(parquet: &[u8]) -> Vec<u8> {
    foreign_block(block_type::PARQUET, InstantTime::default(), &[], parquet)
}

/// Each key with its ordering values, which are longs.
pub(crate) fn foreign_deletes(deletes: &[(String, Vec<i64>)]) -> Vec<u8> {
    let mut list = Vec::new();
    for (key, ordering) in deletes {
        list.extend([2, 2]);
        put_bytes(&mut list, key.as_bytes());
        list.push(0);
        let longs = ordering.iter().flat_map(|value| [3, *value]);
        let numbers: Vec<_> = match ordering.len() {
            1 => longs.collect(),
            count => [12, 1, count as i64].into_iter().chain(longs).chain([0]).collect(),
        };
        numbers.into_iter().for_each(|number| put_long(&mut list, number));
    }
    list.push(0);
    let content = [[CONTENT_VERSION, list.len() as u32].map(u32::to_be_bytes).concat(), list].concat();
    foreign_block(block_type::DELETE, InstantTime::default(), &[], &content)
}

fn time(number: u64) -> InstantTime {
    InstantTime::parse(&format!("{:017}", 20260101000000000 + number)).unwrap()
}

fn every_type() -> Vec<HudiColumn> {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    let point = json!({"type": "record", "name": "point", "fields": [
        {"name": "x", "type": "double"}, {"name": "kind", "type": "kind"}, {"name": "id", "type": ["hash", "null"]},
        {"name": "at", "type": ["null", logical("long", "timestamp-millis")], "default": null},
    ]});
    let types = [
        json!("boolean"),
        json!("int"),
        json!("long"),
        json!("float"),
        json!("double"),
        json!("string"),
        json!("bytes"),
        logical("string", "uuid"),
        logical("int", "date"),
        logical("long", "timestamp-micros"),
        logical("long", "timestamp-millis"),
        logical("long", "local-timestamp-micros"),
        logical("long", "local-timestamp-millis"),
        json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4}),
        json!({"type": "fixed", "name": "a.fixed", "size": 5, "logicalType": "decimal", "precision": 10, "scale": 2}),
        json!({"type": "fixed", "name": "wide", "size": 20, "logicalType": "decimal", "precision": 9}),
        json!({"type": "fixed", "name": "v", "size": 3, "logicalType": "vector", "dimension": 3, "elementType": "INT8"}),
        json!({"type": "fixed", "name": "hash", "size": 3}),
        json!({"type": "enum", "name": "kind", "symbols": ["A", "B", "C"]}),
        json!({"type": "array", "items": ["null", "string"]}),
        json!({"type": "array", "items": {"type": "array", "items": "int"}}),
        point,
        json!({"type": "map", "values": ["null", {"type": "array", "items": "space.point"}]}),
    ];
    let fields = types.iter().enumerate().map(|(place, of)| json!({"name": format!("c{place}"), "type": [of, "null"]}));
    let fields: Vec<_> = fields.chain([json!({"name": "required", "type": "point"})]).collect();
    let schema = json!({"type": "record", "name": "r", "namespace": "space", "fields": fields});
    avro::read_schema(&schema.to_string(), "").unwrap()
}

/// Avro's bytes for some value.
fn put_any(slot: &Slot, random: &mut StdRng, out: &mut Vec<u8>) {
    if let Some(null) = slot.null_branch {
        let is_null = random.random_bool(0.2);
        put_long(out, (if is_null { null } else { 1 - null }).into());
        if is_null {
            return;
        }
    }
    let (number, count) = (random.random::<i64>() >> random.random_range(0..64), random.random_range(0..4));
    let decimal = |size: usize| {
        [[(number as i32 >> 31) as u8; 32].as_slice(), &(number as i32 >> 4).to_be_bytes()]
            .concat()
            .split_off(36 - size)
    };
    match &slot.value {
        AvroType::Boolean => out.push(count as u8 % 2),
        AvroType::Int | AvroType::Date => put_long(out, (number as i32).into()),
        AvroType::Long => put_long(out, number),
        AvroType::Timestamp { .. } => put_long(out, number >> 12),
        AvroType::Float => out.extend(&number.to_le_bytes()[..4]),
        AvroType::Double => out.extend(number.to_le_bytes()),
        AvroType::String | AvroType::Bytes => put_bytes(out, format!("é{number}").repeat(count).as_bytes()),
        AvroType::Uuid => put_bytes(out, uuid::Uuid::from_u128(number as u128).to_string().as_bytes()),
        AvroType::Decimal { fixed: Some((_, size)), .. } => out.extend(decimal(*size)),
        AvroType::Decimal { precision, .. } => put_bytes(out, &decimal(avro::decimal_size(*precision))),
        AvroType::Vector { .. } | AvroType::Fixed { .. } => out.extend(&number.to_le_bytes()[..3]),
        AvroType::Enum { .. } => put_long(out, count as i64 % 3),
        AvroType::Array(item) | AvroType::Map(item) => {
            out.extend((count > 0).then_some(count as u8 * 2));
            for key in 0..count {
                if let AvroType::Map(_) = slot.value {
                    put_bytes(out, key.to_string().as_bytes());
                }
                put_any(item, random, out);
            }
            out.push(0);
        }
        AvroType::Record { fields, .. } => fields.iter().for_each(|field| put_any(&field.slot, random, out)),
    }
}

struct Sample {
    columns: Vec<HudiColumn>,
    schema: String,
    fields: Vec<AvroField>,
    records: Vec<Vec<u8>>,
    arrays: Vec<ArrayRef>,
}

fn sample(own: &[HudiColumn], rows: usize, random: &mut StdRng) -> Sample {
    let columns = [&META_COLUMNS.map(HudiColumn::meta), own].concat();
    let schema = avro::write_schema("t", &columns);
    let fields = avro::read_fields(&schema, "").unwrap();
    let (mut decoder, mut records) = (RowDecoder::new(&fields), vec![Vec::new(); rows]);
    for record in &mut records {
        fields.iter().for_each(|field| put_any(&field.slot, random, record));
        decoder.read(record).unwrap();
    }
    let loose = fields.iter().map(|field| arrow::datatypes::Field::new("", field.slot.value.arrow(Form::Loose), true));
    let arrays = decoder.finish(&loose.collect()).unwrap();
    Sample { columns, schema, fields, records, arrays }
}

fn slice(arrays: &[ArrayRef], start: usize, end: usize) -> Vec<ArrayRef> {
    arrays.iter().map(|array| array.slice(start, end - start)).collect()
}

fn read_file(storage: &Storage, file: &DataFile, columns: &[HudiColumn]) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| file.footer(storage)?.column(storage, 0, column, true)).collect()
}

/// Each block's columns, or its deleted keys. Nothing is cached, so rows are decoded again from their bytes.
fn read_log(path: &str, columns: &[HudiColumn], shared: bool) -> Result<Vec<Vec<ArrayRef>>> {
    let storage = Storage::local(0, 0);
    let logs = read_blocks(&LocalStore, [path.into()].iter(), shared, |instant| instant <= time(5))?;
    let read = |(_, block): &(usize, Block)| match (block.open(&LocalStore)?, block.kind) {
        (opened, Kind::Deletes) => Ok(vec![Arc::new(opened.deletes()?.keys) as ArrayRef]),
        (opened, _) => read_file(&storage, &opened.data_file(&storage)?, columns),
    };
    logs.blocks.iter().map(read).collect()
}

fn new_path(folder: &TempDir, name: impl std::fmt::Display) -> String {
    format!("{}/{name}", folder.path().display())
}

#[test]
fn every_type_keeps_its_declaration_and_its_bytes() {
    let Sample { columns, schema, fields, records, arrays } = sample(&every_type(), 60, &mut StdRng::seed_from_u64(0));
    assert_eq!(avro::read_schema(&schema, "").unwrap(), columns[META_COLUMNS.len()..]);
    let tail = slice(&arrays, 7, 60);
    let encoder = RowEncoder::new(&fields, &tail).unwrap();
    // Another implementation judges the sealed schema and the bytes.
    let theirs = apache_avro::Schema::parse_str(&seal::Seal::blank(&schema)).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&theirs).build().unwrap();
    for (row, record) in records[7..].iter().enumerate() {
        let mut written = Vec::new();
        encoder.put(row, &mut written);
        assert_eq!(written, *record);
        let mut rest = written.as_slice();
        let Datum::Record(values) = reader.read_value(&mut rest).unwrap() else { panic!("not a record") };
        assert!(rest.is_empty());
        if let Datum::Union(_, long) = &values[META_COLUMNS.len() + 2].1
            && let Datum::Long(long) = **long
        {
            assert_eq!(Value::of(&tail[META_COLUMNS.len() + 2], row), Some(Value::Integer(long.into())));
        }
    }
}

#[test]
fn rows_read_back_from_logs_and_base_files() {
    let (folder, own) = (TempDir::new().unwrap(), every_type());
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let rows = random.random_range(1..200);
        let (Sample { columns, arrays, .. }, cut) = (sample(&own, rows, &mut random), random.random_range(0..=rows));
        let (path, keys) = (new_path(&folder, seed), StringArray::from(vec!["a", ""]));
        let blocks = [slice(&arrays, 0, cut), vec![Arc::new(keys.clone())], slice(&arrays, cut, rows)];
        let mut writer = LogWriter::create(&LocalStore, &path, "t", &own, time(5), Some(time(1))).unwrap();
        writer.write_rows(&blocks[0], None).unwrap();
        writer.write_deletes("p", &keys, Some(&[3, 70_000])).unwrap();
        writer.write_rows(&blocks[2], None).unwrap();
        assert_eq!(writer.finish().unwrap(), fs::metadata(&path).unwrap().len());
        assert_eq!(read_log(&path, &columns, false).unwrap(), blocks);

        let logs = read_blocks(&LocalStore, [path.as_str().into()].iter(), false, |_| true).unwrap();
        let deletes = logs.blocks[1].1.open(&LocalStore).unwrap();
        assert_eq!(deletes.positions_in(time(1), 2).unwrap(), Some(vec![3, 70_000]));
        assert_eq!(deletes.positions_in(time(2), 2).unwrap(), None);

        let base = format!("{path}.parquet");
        let mut writer = FileWriter::create(&LocalStore, &FileFormat::new("t", &own).unwrap(), &base).unwrap();
        writer.write(blocks[0].clone()).and_then(|()| writer.write(blocks[2].clone())).unwrap();
        writer.finish().unwrap();
        let read = read_file(&Storage::local(0, 0), &DataFile::parquet(&base, time(1), None), &columns).unwrap();
        assert_eq!(read, arrays);
    }
}

#[test]
fn a_cut_or_altered_log_is_an_error_or_else_unchanged() {
    let (folder, own) = (TempDir::new().unwrap(), &every_type()[1..2]);
    let (Sample { columns, arrays, .. }, path) = (sample(own, 2, &mut StdRng::seed_from_u64(1)), new_path(&folder, 0));
    let mut writer = LogWriter::create(&LocalStore, &path, "t", own, time(5), Some(time(1))).unwrap();
    writer.write_rows(&arrays, Some(&[1, 2])).unwrap();
    writer.write_deletes("", &StringArray::from(vec!["k"]), None).unwrap();
    writer.finish().unwrap();
    let (bytes, expected) = (fs::read(&path).unwrap(), read_log(&path, &columns, false).unwrap());
    let read = |bytes: &[u8]| {
        // Overwriting a file would make the file system flush it.
        fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
        read_log(&path, &columns, false).inspect_err(|error| assert!(error.to_string().contains(&path), "{error}")).ok()
    };
    let mut unnoticed = 0;
    for place in 0..bytes.len() {
        assert_eq!(read(&bytes[..place]), None, "cut at {place}");
        for flip in [1, 6, 0x80] {
            let mut altered = bytes.clone();
            altered[place] ^= flip;
            unnoticed += read(&altered).inspect(|rows| assert_eq!(*rows, expected, "altered at {place}")).iter().len();
        }
    }
    // Only a change to a seal's own name passes, which makes the block look like another engine's.
    assert!(unnoticed <= 2 * 3 * ",\"lakewire.seal\":\"1 ".len(), "{unnoticed}");
}

#[test]
fn altered_bytes_with_no_seal_never_panic() {
    let (folder, mut random) = (TempDir::new().unwrap(), StdRng::seed_from_u64(2));
    let (Sample { columns, arrays, schema, .. }, path) = (sample(&every_type(), 8, &mut random), new_path(&folder, 0));
    let bytes =
        [foreign_rows(time(5), &columns, &arrays, false), foreign_deletes(&[("k".into(), vec![1, 2])])].concat();
    let errors = (0..400).filter(|_| {
        let mut altered = bytes.clone();
        altered[random.random_range(schema.len()..bytes.len())] = random.random();
        fs::write(&path, altered).unwrap();
        read_log(&path, &columns[..1], false).is_err()
    });
    assert!(errors.count() > 100);
}

#[test]
fn blocks_of_failed_commits_do_not_count() {
    let (folder, columns) = (TempDir::new().unwrap(), [HudiColumn::meta("c")]);
    let rows = |number: u64| {
        foreign_rows(time(number), &columns, &[Arc::new(StringArray::from(vec![number.to_string()]))], false)
    };
    let rollback = |number: u64| {
        let headers = [(header::TARGET_INSTANT, &*time(number).to_string()), (header::COMMAND_TYPE, "0")];
        foreign_block(block_type::COMMAND, time(9), &headers, &[])
    };
    let read = |blocks: &[Vec<u8>], shared| {
        let path = new_path(&folder, 0);
        fs::write(&path, blocks.concat()).unwrap();
        let arrays = read_log(&path, &columns, shared)?.concat();
        Ok::<_, Error>(RecordBatch::try_from_iter([("c", concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)])?)
    };
    let expected = read(&[rows(1), rows(4)], false).unwrap();
    let (torn, cdc) = (|number| rows(number)[..70].to_vec(), foreign_block(block_type::CDC, time(4), &[], b"images"));
    assert_eq!(read(&[rows(1), rows(2), rollback(2), rows(4), cdc, rows(6)], false).unwrap(), expected);
    assert_eq!(read(&[rows(1), torn(2), rollback(2), rows(4), torn(6)], true).unwrap(), expected);
    assert!(matches!(read(&[rows(1), torn(4)], true), Err(Error::Damaged { .. })));
    let hfile = foreign_block(block_type::HFILE, time(1), &[], &[]);
    assert!(matches!(read(&[hfile], false), Err(Error::Unsupported(name)) if name.contains("HFile")));
}

#[test]
fn types_with_no_place_in_a_table_are_refused() {
    let looped = json!({"type": "record", "name": "n", "fields": [{"name": "next", "type": ["null", "n"]}]});
    for avro_type in [looped, json!(["int", "string"]), json!({"type": "int", "logicalType": "time-millis"})] {
        let schema = json!({"type": "record", "name": "r", "fields": [{"name": "c", "type": avro_type}]});
        assert!(matches!(avro::read_schema(&schema.to_string(), ""), Err(Error::Unsupported(_))), "{avro_type}");
    }
}
