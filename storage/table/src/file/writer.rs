//! Writes one base file, a row group at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::checksums::ChecksumSink;
use super::declared::declared_type;
use super::statistics::NAN_COLUMNS_KEY;
use super::vectors::to_bytes;
use crate::{Error, HudiColumn, HudiType, META_COLUMNS, Result, Store, avro};

/// How the base files of one table schema are written.
pub(crate) struct FileFormat {
    arrow: SchemaRef,
    options: ArrowWriterOptions,
}

impl FileFormat {
    pub fn new(table_name: &str, own_columns: &[HudiColumn]) -> Result<Self> {
        let columns = [&META_COLUMNS.map(HudiColumn::meta), own_columns].concat();
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(None);
        for unique in ["_hoodie_commit_seqno", "_hoodie_record_key"] {
            properties = properties.set_column_dictionary_enabled(unique.into(), false);
        }
        let (mut arrow, mut parquet, mut vectors) = (Vec::new(), Vec::new(), Vec::new());
        for column in &columns {
            let mut data_type = column.data_type.arrow();
            if let HudiType::Declared(declared) = &column.data_type {
                data_type = declared.arrow(avro::Form::Exact);
            }
            if let HudiType::Vector(vector) = &column.data_type {
                // Plain and uncompressed, so that one row can be read by its offset.
                properties = properties
                    .set_column_compression(column.name.as_str().into(), Compression::UNCOMPRESSED)
                    .set_column_dictionary_enabled(column.name.as_str().into(), false)
                    .set_column_statistics_enabled(column.name.as_str().into(), EnabledStatistics::None);
                data_type = DataType::FixedSizeBinary(vector.size() as i32);
                vectors.push(format!("{}:{vector}", column.name));
            }
            let repetition = if column.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
            parquet.push(Arc::new(parquet_type(&column.name, &column.data_type, repetition).map_err(other)?));
            arrow.push(Field::new(&column.name, data_type, column.nullable));
        }
        let avro_schema = avro::write_schema(&avro::valid_name(table_name), &columns);
        let mut metadata = vec![KeyValue::new("parquet.avro.schema".into(), avro_schema)];
        if !vectors.is_empty() {
            metadata.push(KeyValue::new("hoodie.vector.columns".into(), vectors.join(",")));
        }
        let root = Type::group_type_builder("schema").with_fields(parquet).build().map_err(other)?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties.set_key_value_metadata(Some(metadata)).build())
            .with_parquet_schema(SchemaDescriptor::new(Arc::new(root)))
            .with_skip_arrow_metadata(true);
        Ok(Self { arrow: Arc::new(Schema::new(arrow)), options })
    }
}

fn other(error: ParquetError) -> Error {
    Error::Other(error.into())
}

/// Arrow's own choice would store small decimals as integers, which Hudi's Avro schema does not allow.
pub(super) fn parquet_type(name: &str, data_type: &HudiType, repetition: Repetition) -> Result<Type, ParquetError> {
    let primitive = |physical| Type::primitive_type_builder(name, physical).with_repetition(repetition);
    let timestamp =
        |utc| primitive(Physical::INT64).with_logical_type(Some(LogicalType::timestamp(utc, TimeUnit::MICROS)));
    let fixed = |size: usize| primitive(Physical::FIXED_LEN_BYTE_ARRAY).with_length(size as i32);
    match data_type {
        HudiType::Boolean => primitive(Physical::BOOLEAN).build(),
        HudiType::Int => primitive(Physical::INT32).build(),
        HudiType::Long => primitive(Physical::INT64).build(),
        HudiType::Float => primitive(Physical::FLOAT).build(),
        HudiType::Double => primitive(Physical::DOUBLE).build(),
        HudiType::String => primitive(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)).build(),
        HudiType::Bytes => primitive(Physical::BYTE_ARRAY).build(),
        HudiType::Date => primitive(Physical::INT32).with_logical_type(Some(LogicalType::Date)).build(),
        HudiType::Timestamp => timestamp(true).build(),
        HudiType::LocalTimestamp => timestamp(false).build(),
        HudiType::Vector(vector) => fixed(vector.size()).build(),
        &HudiType::Decimal { precision, scale } => fixed(avro::decimal_size(precision))
            .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into())))
            .with_precision(precision.into())
            .with_scale(scale.into())
            .build(),
        HudiType::Declared(declared) => declared_type(name, declared, repetition),
        HudiType::Array(element) => {
            let element = Arc::new(parquet_type("element", element, Repetition::OPTIONAL)?);
            let list =
                Type::group_type_builder("list").with_repetition(Repetition::REPEATED).with_fields(vec![element]);
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_logical_type(Some(LogicalType::List))
                .with_fields(vec![Arc::new(list.build()?)])
                .build()
        }
    }
}

pub(crate) struct FileWriter {
    parquet: ArrowWriter<ChecksumSink>,
    schema: SchemaRef,
    rows: u64,
    nan_columns: BTreeSet<String>,
}

impl FileWriter {
    pub fn create(store: &dyn Store, format: &FileFormat, path: &str) -> Result<Self> {
        let (sink, schema) = (ChecksumSink::new(store.upload(path)?), format.arrow.clone());
        let parquet = ArrowWriter::try_new_with_options(sink, schema.clone(), format.options.clone()).map_err(other)?;
        Ok(Self { parquet, schema, rows: 0, nan_columns: BTreeSet::new() })
    }

    pub fn size(&self) -> usize {
        self.parquet.bytes_written()
    }

    /// Adds rows to the open row group: the meta columns, and then the table's own.
    pub fn write(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            if has_nan(column) {
                self.nan_columns.insert(field.name().clone());
            }
            if let Some(vectors) = column.as_fixed_size_list_opt() {
                *column = to_bytes(vectors);
            } else if column.data_type() != field.data_type() {
                *column = avro::reshape(column, field.data_type())?;
            }
        }
        self.rows += columns[0].len() as u64;
        let written = self.parquet.write(&RecordBatch::try_new(self.schema.clone(), columns)?);
        self.explain(written)
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        let flushed = self.parquet.flush();
        self.explain(flushed)?;
        self.parquet.inner_mut().rest()
    }

    /// Makes the file durable. Returns its rows and bytes.
    pub fn finish(mut self) -> Result<(u64, u64)> {
        let nan_columns = Vec::from_iter(self.nan_columns.iter().map(String::as_str)).join(",");
        self.parquet.append_key_value_metadata(KeyValue::new(NAN_COLUMNS_KEY.into(), nan_columns));
        self.end_row_group()?;
        self.parquet.inner_mut().hold();
        let finished = self.parquet.finish();
        self.explain(finished)?;
        Ok((self.rows, self.parquet.inner_mut().finish()?))
    }

    fn explain<T>(&mut self, result: Result<T, ParquetError>) -> Result<T> {
        result.map_err(|error| self.parquet.inner_mut().failure.take().unwrap_or_else(|| other(error)))
    }
}

fn has_nan(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::Float32 => column.as_primitive::<Float32Type>().iter().flatten().any(f32::is_nan),
        DataType::Float64 => column.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan),
        _ => false,
    }
}
