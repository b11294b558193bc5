use lakewire_sql::values::format_column;
use lakewire_table::VectorElement;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::encoding::tests::{seeded, vector, zone};

type Row = Vec<Option<String>>;

fn text() -> CopyFormat {
    CopyFormat::Text { delimiter: b'\t', null: "\\N".into(), header: false }
}

fn csv(escape: u8) -> CopyFormat {
    CopyFormat::Csv { delimiter: b',', null: String::new(), header: false, quote: b'"', escape }
}

/// Loads `data` in pieces of `piece` bytes into columns named a, b and so on. Gives the rows as text, or the error.
fn load(types: &[SqlType], format: &CopyFormat, data: &[u8], piece: usize) -> Result<Vec<Row>> {
    let columns = Vec::from_iter(types.iter().zip('a'..).map(|(ty, name)| Column::new(name, ty.clone())));
    let mut rows = Vec::new();
    let mut sink = |batch: Vec<ArrayRef>| {
        assert!(batch.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>() < 3 * BATCH_BYTES);
        let texts =
            Vec::from_iter(batch.iter().zip(types).map(|(array, ty)| format_column(array, ty, zone()).unwrap()));
        let mut texts = Vec::from_iter(texts.iter().map(|texts| texts.iter()));
        for _ in 0..batch[0].len() {
            rows.push(texts.iter_mut().map(|texts| texts.next().unwrap().map(String::from)).collect());
        }
        Ok(())
    };
    let mut reader = reader("t", &columns, format, zone());
    data.chunks(piece).try_for_each(|piece| reader.read(piece, &mut sink))?;
    reader.finish(&mut sink)?;
    Ok(rows)
}

/// The outcome for an integer and a text column, which must not depend on where the data is cut.
fn outcome(format: &CopyFormat, data: impl AsRef<[u8]>) -> String {
    let describe = |piece| match load(&[SqlType::Integer, SqlType::Text], format, data.as_ref(), piece) {
        Ok(rows) => Vec::from_iter(rows.concat().into_iter().map(|value| value.unwrap_or("∅".into()))).join("|"),
        Err(error) => format!("{} {error}", error.state.code()),
    };
    assert_eq!(describe(1), describe(1 << 20));
    describe(3)
}

fn binary(rows: &[Row]) -> Vec<u8> {
    let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\x02ok".to_vec();
    for row in rows {
        data.extend((row.len() as i16).to_be_bytes());
        for value in row {
            data.extend(value.as_ref().map_or(-1, |value| value.len() as i32).to_be_bytes());
            data.extend(value.iter().flat_map(|value| value.bytes()));
        }
    }
    [data, vec![0xff, 0xff]].concat()
}

fn written(rows: &[Row], format: &CopyFormat, ending: &str) -> Vec<u8> {
    let field = |value: &Option<String>| match (format, value) {
        (CopyFormat::Text { null, .. } | CopyFormat::Csv { null, .. }, None) => null.clone(),
        (CopyFormat::Csv { escape: b'"', .. }, Some(value)) => format!("\"{}\"", value.replace('"', "\"\"")),
        (CopyFormat::Csv { .. }, Some(value)) => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
        (_, value) => {
            let value = value.as_deref().unwrap_or_default();
            value.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\\n").replace('\r', "\\015")
        }
    };
    let delimiter = match format {
        CopyFormat::Binary => return binary(rows),
        CopyFormat::Text { .. } => "\t",
        CopyFormat::Csv { .. } => ",",
    };
    String::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(field)).join(delimiter) + ending)).into()
}

#[test]
fn text_follows_postgres() {
    for (data, expected) in [
        ("1\ta\n2\t\\N\n3\t", "1|a|2|∅|3|"),
        ("1\t\\\\N\\t\\x41\\101\\q\\xz\r\n", "1|\\N\tAAqxz"),
        ("1\ta\r2\tb\r", "1|a|2|b"),
        ("1\ta\n\\.\nignored\n", "1|a"),
        ("1\ta\n2\n", "22P04 COPY t, line 2: missing data for column \"b\""),
        ("1\ta\tb\n", "22P04 COPY t, line 1: extra data after last expected column"),
        ("1\ta\n2\tb\r\n", "22P04 COPY t, line 2: literal carriage return found in data"),
        ("1\ta\r\n2\tb\n", "22P04 COPY t, line 2: literal newline found in data"),
        ("1\ta\nx\tb\n3\n", "22P02 COPY t, line 2, column a: invalid input syntax for type integer: \"x\""),
        ("1\t\\377\n", "22021 COPY t, line 1, column b: invalid byte sequence for encoding \"UTF8\": 0xff"),
        ("1\t\\0\n", "22021 COPY t, line 1, column b: invalid byte sequence for encoding \"UTF8\": 0x00"),
    ] {
        assert_eq!(outcome(&text(), data), expected);
    }
}

#[test]
fn csv_follows_postgres() {
    for (data, expected) in [
        ("1,\n2,\"\"\n\"3\",a\"b,\"\"\"c\\n", "1|∅|2||3|ab,\"c\\n"),
        ("1,\"\n\\.\n\"\n\\.\n", "1|\n\\.\n"),
        ("1,\"a\nb\"\nx,c\n", "22P02 COPY t, line 3, column a: invalid input syntax for type integer: \"x\""),
        ("1,\"a", "22P04 COPY t, line 1, column b: unterminated CSV quoted field"),
        ("\\.\n1,a\n", "22P04 COPY t, line 2: received copy data after EOF marker"),
    ] {
        assert_eq!(outcome(&csv(b'"'), data), expected);
    }
    let other = CopyFormat::Csv { delimiter: b';', null: "-".into(), header: true, quote: b'\'', escape: b'\\' };
    assert_eq!(outcome(&other, "a;b\n-;'\\'\\x;'\n1;'-'\n"), "∅|'\\x;|1|-");
}

#[test]
fn the_first_line_shows_the_encoding() {
    let headed = CopyFormat::Csv { delimiter: b',', null: String::new(), header: true, quote: b'"', escape: b'"' };
    for format in [headed.clone(), csv(b'"')] {
        for (text, byte) in [("\u{feff}a,b\r\n1,x\r\n", "0xff"), ("a,b\r\n1,x\r\n", "0x00"), ("a,b", "0x00")] {
            let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
            let refusal = format!("22021 COPY t, line 1: invalid byte sequence for encoding \"UTF8\": {byte}");
            assert_eq!(outcome(&format, utf16), refusal);
        }
    }
    assert!(outcome(&headed, b"a,gr\xf6\xdfe\n1,x\n").starts_with("22021"));
    assert_eq!(outcome(&headed, "\u{feff}a,b\n1,x\n"), "1|x");
    assert_eq!(outcome(&csv(b'"'), "\u{feff}\"1\",\u{feff}\n"), "1|\u{feff}");
}

#[test]
fn binary_follows_postgres() {
    let row = |first: &str| vec![Some(first.into()), Some("b".into())];
    let good = binary(&[row("\0\0\0\x01")]);
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (data, expected) in [
        (good.clone(), "1|b"),
        (good[..good.len() - 2].into(), "1|b"),
        (good[..good.len() - 3].into(), "22P04 COPY t, line 1: unexpected EOF in COPY data"),
        ([&good[..], b"x"].concat(), "22P04 COPY t, line 2: received copy data after EOF marker"),
        (Vec::new(), "22P04 COPY t, line 1: COPY file signature not recognized"),
        (changed(12, 1), "22P04 COPY t, line 1: unrecognized critical flags in COPY file header"),
        (changed(23, 0x7f), "54000 COPY t, line 1: row is larger than 1 GB"),
        (changed(23, 0x80), "22P04 COPY t, line 1: invalid field size"),
        (binary(&[vec![None]]), "22P04 COPY t, line 1: row field count is 1, expected 2"),
        (binary(&[row("four"), row("3")]), "22P03 COPY t, line 2, column a: incorrect binary data format"),
    ] {
        assert_eq!(outcome(&CopyFormat::Binary, data), expected);
    }
}

#[test]
fn batches_stay_small_and_lines_are_counted_across_them() {
    let types = [vector(16_000, VectorElement::Float), SqlType::Varchar(Some(1))];
    let mut rows = vec![vec![None, Some("a".into())]; 1000];
    rows.push(vec![None, Some("ab".into())]);
    for format in [text(), CopyFormat::Binary] {
        assert_eq!(load(&types, &format, &written(&rows[..1000], &format, "\n"), 4096).unwrap(), rows[..1000]);
        let error = load(&types, &format, &written(&rows, &format, "\n"), 4096).unwrap_err();
        assert_eq!(error.message, "COPY t, line 1001, column b: value too long for type character varying(1)");
    }
}

fn any_copy() -> impl Strategy<Value = (Vec<Row>, Index, Vec<u8>)> {
    let pieces = select(vec!["a", "é", "\\", "N", ".", "\t", "\n", "\r", "\"", ","]);
    let value = prop::option::of(prop::collection::vec(pieces, 0..5).prop_map(|pieces| pieces.concat()));
    let rows = prop::collection::vec(prop::collection::vec(value, 2), 1..6);
    (rows, any::<Index>(), select(vec!["\n", "\r\n", "\r"])).prop_map(|(rows, format, ending)| {
        let data = written(&rows, format.get(&formats()), ending);
        (rows, format, data)
    })
}

fn formats() -> [CopyFormat; 4] {
    [text(), csv(b'"'), csv(b'\\'), CopyFormat::Binary]
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn rows_survive_any_chunking((rows, format, data) in any_copy(), piece in 1..40_usize) {
        prop_assert_eq!(load(&[SqlType::Text, SqlType::Text], format.get(&formats()), &data, piece), Ok(rows));
    }

    #[test]
    fn damaged_data_has_one_outcome((_, format, mut data) in any_copy(), at: Index, byte: u8, cut: Option<Index>) {
        *at.get_mut(&mut data) = byte;
        data.truncate(cut.map_or(usize::MAX, |cut| cut.index(data.len())));
        let load = |piece| load(&[SqlType::Text, SqlType::Text], format.get(&formats()), &data, piece);
        prop_assert_eq!(load(1), load(1000));
    }
}
