use arrow::array::{AsArray, Float64Array, ListArray};
use arrow::datatypes::{Float32Type, Float64Type};
use bytes::BytesMut;
use lakewire_sql::values::{DAY_RANGE, format_column, to_vector};
use lakewire_table::{VectorElement, VectorType};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn zone() -> Tz {
    "America/New_York".parse().unwrap()
}

pub fn vector(dimension: u32, element: VectorElement) -> SqlType {
    SqlType::Vector(Some(VectorType { dimension, element }))
}

fn type_named(name: &str) -> SqlType {
    if let Some(element) = name.strip_suffix("[]") {
        return SqlType::array_of(type_named(element));
    }
    let modified = [
        SqlType::Numeric(Some((6, 2))),
        SqlType::Numeric(Some((38, 0))),
        SqlType::Varchar(Some(3)),
        SqlType::Char(3),
        vector(2, VectorElement::Float),
        vector(2, VectorElement::Double),
        vector(2, VectorElement::Int8),
        SqlType::TinyInt,
    ];
    modified.into_iter().chain((0..=16_384).filter_map(SqlType::from_oid)).find(|ty| ty.to_string() == name).unwrap()
}

fn encode(array: &ArrayRef, ty: &SqlType, format: Format) -> Vec<u8> {
    let mut out = BytesMut::new();
    Encoder::new(array, ty, format, zone()).unwrap().write(0, &mut out);
    Reader::of_value(&out).value().unwrap().unwrap().into()
}

fn decode(bytes: &[u8], ty: &SqlType, format: Format) -> Result<ArrayRef> {
    decode_value(Some(bytes), format, ty, zone()).inspect(|array| assert_eq!(*array.data_type(), ty.arrow()))
}

/// The text and the binary output for an input, or its SQLSTATE.
fn outcome(ty: &SqlType, input: &str) -> String {
    match decode(input.as_bytes(), ty, Format::Text) {
        Ok(value) => {
            let text = String::from_utf8(encode(&value, ty, Format::Text)).unwrap();
            format!("{text}|{}", hex::encode(encode(&value, ty, Format::Binary)))
        }
        Err(error) => error.state.code().into(),
    }
}

fn postgres_cases() -> Vec<(SqlType, &'static str, &'static str)> {
    let lines = include_str!("postgres_cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let fields = lines.map(|line| Vec::from_iter(line.splitn(3, '|')));
    fields.map(|fields| (type_named(fields[0]), fields[1], fields[2])).collect()
}

/// Valid values of every type, in both formats.
fn samples() -> Vec<(SqlType, Format, Vec<u8>)> {
    let ours = [("tinyint", "-128"), ("vector(2, double)", "[0.1,1e300]"), ("vector(2, int8)", "[-128,127]")];
    let inputs = postgres_cases().into_iter().map(|(ty, input, _)| (ty, input));
    let mut samples = Vec::new();
    for (ty, input) in inputs.chain(ours.map(|(name, input)| (type_named(name), input))) {
        if let Ok(value) = decode(input.as_bytes(), &ty, Format::Text) {
            samples.push((ty.clone(), Format::Text, input.into()));
            samples.push((ty.clone(), Format::Binary, encode(&value, &ty, Format::Binary)));
        }
    }
    samples
}

fn assert_round_trips(value: &ArrayRef, ty: &SqlType) {
    for format in [Format::Text, Format::Binary] {
        let bytes = encode(value, ty, format);
        let again = decode(&bytes, ty, format).unwrap_or_else(|error| panic!("{ty} {format:?} {value:?}: {error}"));
        // NaN has many bit patterns and one spelling.
        assert!(
            again.as_ref() == value.as_ref() || encode(value, ty, Format::Text).windows(3).any(|text| text == b"NaN"),
            "{value:?}"
        );
    }
}

#[test]
fn values_read_and_print_as_in_postgres() {
    let differences = postgres_cases().into_iter().filter_map(|(ty, input, expected)| {
        let actual = outcome(&ty, input);
        (actual != expected).then(|| format!("{ty} {input:?}: expected {expected}, got {actual}"))
    });
    let differences = Vec::from_iter(differences);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn every_type_round_trips() {
    for (ty, format, bytes) in samples() {
        assert_round_trips(&decode(&bytes, &ty, format).unwrap(), &ty);
    }
}

#[test]
fn a_value_that_cannot_be_held_is_refused() {
    for (ty, input, state) in [
        ("numeric", "NaN", "0A000"),
        ("numeric", "1e20", "22003"),
        ("numeric", "1e-19", "22003"),
        ("date", "infinity", "0A000"),
        ("date", "300000-01-01", "22008"),
        ("timestamp with time zone", "-infinity", "0A000"),
        ("interval", "3000000 hours", "22008"),
        ("integer[]", "{{1},{2}}", "0A000"),
        ("integer[]", "[0:1]={1,2}", "0A000"),
        ("tinyint", "128", "22003"),
        ("text", "a\0b", "22021"),
        ("jsonb", &format!("{}{}", "[".repeat(300), "]".repeat(300)), "54001"),
        ("vector", "{1,NULL}", "22004"),
        ("vector", &format!("[{}0]", "0,".repeat(16_000)), "54000"),
        ("vector(2, int8)", "[1,128]", "22003"),
        ("vector(2, int8)", "[1,1.5]", "22000"),
        ("vector(2, double)", "[1,inf]", "22000"),
    ] {
        assert_eq!(outcome(&type_named(ty), input), state, "{ty} {input}");
    }
}

#[test]
fn lists_become_vectors() {
    let convert = |rows: Vec<Option<Vec<Option<f64>>>>, ty: &str| {
        let SqlType::Vector(to) = type_named(ty) else { unreachable!() };
        let lists: ArrayRef = std::sync::Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows));
        to_vector(&lists, to)
    };
    let pair = |last| vec![None, Some(vec![Some(0.1), last])];

    let vectors = convert(pair(Some(2.0)), "vector(2)").unwrap();
    assert!(vectors.is_null(0));
    assert_eq!(vectors.as_fixed_size_list().value(1).as_primitive::<Float32Type>().values(), &[0.1, 2.0]);
    let doubles = convert(pair(Some(1e300)), "vector(2, double)").unwrap();
    assert_eq!(doubles.as_fixed_size_list().value(1).as_primitive(), &Float64Array::from(vec![0.1, 1e300]));
    let unsized_vectors = to_vector(&vectors, None).unwrap();
    assert_eq!(format_column(&unsized_vectors, &SqlType::Vector(None), zone()).unwrap().value(1), "[0.1,2]");

    let message = |rows, ty| convert(rows, ty).unwrap_err().message;
    assert_eq!(message(pair(None), "vector(2)"), "NULL element not allowed in vector");
    assert_eq!(message(pair(Some(f64::NAN)), "vector"), "NaN not allowed in vector");
    assert_eq!(message(pair(Some(1e300)), "vector(2)"), "\"1e300\" is out of range for type vector");
    assert_eq!(message(vec![Some(vec![Some(1.0)])], "vector(2)"), "expected 2 dimensions, got 1");
    assert_eq!(message(vec![Some(vec![])], "vector"), "vector must have at least 1 dimension");
}

fn any_binary_value() -> impl Strategy<Value = (SqlType, Vec<u8>)> {
    let days = DAY_RANGE.start() - i64::from(EPOCH_DAYS) + 1..DAY_RANGE.end() - i64::from(EPOCH_DAYS);
    let micros = days.start * MICROS_PER_DAY..days.end * MICROS_PER_DAY;
    let interval = (i64::MIN / 1000..i64::MAX / 1000, any::<[u8; 8]>());
    prop_oneof![
        any::<[u8; 4]>().prop_map(|bytes| (SqlType::Real, bytes.into())),
        any::<[u8; 8]>().prop_map(|bytes| (SqlType::Double, bytes.into())),
        days.prop_map(|days| (SqlType::Date, (days as i32).to_be_bytes().into())),
        (0..=MICROS_PER_DAY).prop_map(|micros| (SqlType::Time, micros.to_be_bytes().into())),
        micros.prop_map(|micros| (SqlType::TimestampTz, micros.to_be_bytes().into())),
        interval.prop_map(|(micros, rest)| (SqlType::Interval, [micros.to_be_bytes(), rest].concat())),
        any::<Vec<u8>>().prop_map(|bytes| (SqlType::Bytea, bytes)),
    ]
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn random_values_round_trip((ty, bytes) in any_binary_value()) {
        assert_round_trips(&decode(&bytes, &ty, Format::Binary).unwrap(), &ty);
    }

    #[test]
    fn random_numerics_round_trip(digits: i64, exponent in -18..=1) {
        let ty = SqlType::Numeric(None);
        assert_round_trips(&decode(format!("{digits}e{exponent}").as_bytes(), &ty, Format::Text).unwrap(), &ty);
    }

    #[test]
    fn random_text_arrays_round_trip(picks: Vec<Option<[Index; 2]>>) {
        let pieces = ["", " ", "\t", "\"", "\\", "{", "}", ",", "NULL", "é"];
        let mut lists = arrow::array::ListBuilder::new(arrow::array::StringBuilder::new());
        lists.append_value(picks.iter().map(|pick| pick.map(|pick| pick.map(|index| *index.get(&pieces)).concat())));
        assert_round_trips(&(std::sync::Arc::new(lists.finish()) as ArrayRef), &SqlType::array_of(SqlType::Text));
    }
}

#[test]
fn damaged_values_give_an_error_or_a_valid_value() {
    let replacement = prop_oneof![any::<u8>(), select(b"0919-+:., eTt\"\\{}[]/_".to_vec())];
    let edits = prop::collection::vec((any::<Index>(), replacement, any::<bool>()), 0..4);
    proptest!(seeded(40_000), |((ty, format, mut bytes) in select(samples()), edits in edits, cut: Option<Index>)| {
        for (at, byte, inserts) in edits {
            let at = at.index(bytes.len() + 1);
            if inserts || at == bytes.len() { bytes.insert(at, byte) } else { bytes[at] = byte }
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len() + 1)));
        if let Ok(value) = decode(&bytes, &ty, format) {
            assert_round_trips(&value, &ty);
        }
    });
}
