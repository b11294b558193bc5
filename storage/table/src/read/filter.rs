//! A filter: conditions that a row must all pass, each with what it tells the pruner.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::kernels::cmp::eq;

use super::{Comparison, Positions, Predicate, Value};
use crate::file::Bounds;
use crate::{HudiColumn, HudiType, Result};

/// A condition that only the caller can evaluate.
pub struct RowTest {
    /// Places in the scan's list of columns.
    pub columns: Vec<usize>,
    /// Gets those columns and their number of rows, and gives a verdict for each. NULL fails.
    pub test: Box<dyn Fn(Vec<ArrayRef>, usize) -> Result<BooleanArray> + Send + Sync>,
}

#[derive(Default)]
pub struct Filter {
    predicates: Vec<Predicate>,
    /// Comparisons of integer columns, joined so that each column is passed over once.
    ranges: Vec<(usize, RangeInclusive<i128>)>,
    tests: Vec<RowTest>,
}

impl Filter {
    /// Adds a condition. `predicate` must be that very condition, with `Unknown` for parts that it cannot express.
    /// `test` is asked for only if the predicate does not do.
    pub fn add<E>(
        &mut self,
        columns: &[HudiColumn],
        predicate: Predicate,
        test: impl FnOnce() -> Result<RowTest, E>,
    ) -> Result<(), E> {
        match integer_range(columns, &predicate) {
            Some((column, new)) => match self.ranges.iter_mut().find(|(known, _)| *known == column) {
                Some((_, range)) => *range = *range.start().max(new.start())..=*range.end().min(new.end()),
                None => self.ranges.push((column, new)),
            },
            None => self.tests.push(equal_text(columns, &predicate).map_or_else(test, Ok)?),
        }
        self.predicates.push(predicate);
        Ok(())
    }

    /// Adds a condition that only saves work: rows that fail it may or may not be left out.
    pub fn add_hint(&mut self, predicate: Predicate) {
        self.predicates.push(predicate);
    }

    pub fn is_empty(&self) -> bool {
        self.predicates.is_empty()
    }

    /// The only values that the column can have in a row that passes, if there is such a list.
    pub(crate) fn choices(&self, column: usize) -> Option<Cow<'_, [Value]>> {
        Predicate::choices_of_all(&self.predicates, column)
    }

    /// In a row that passes, the column is at least the first and at most the second.
    pub(crate) fn limits(&self, column: usize) -> (Option<&Value>, Option<&Value>) {
        let mut limits = (None, None);
        self.predicates.iter().for_each(|predicate| predicate.narrow(column, &mut limits));
        limits
    }

    pub(super) fn may_pass<'a>(&self, bounds: impl Fn(usize) -> Option<&'a Bounds>) -> bool {
        self.predicates.iter().all(|predicate| predicate.may_pass(&bounds))
    }

    /// A test sees only the live rows that passed those before it, so `x <> 0 AND 1 / x > 0` raises no error.
    pub(super) fn select<'a>(
        &self,
        mut positions: Positions,
        bounds: impl Fn(usize) -> Option<&'a Bounds>,
        read: impl Fn(usize) -> Result<ArrayRef>,
        live: impl FnOnce(Positions) -> Positions,
    ) -> Result<Positions> {
        let mut passed: Option<BooleanBuffer> = None;
        for (column, range) in &self.ranges {
            if !bounds(*column).is_some_and(|bounds| covers(range, bounds)) {
                let inside = within(&positions.take(read(*column)?)?, range);
                passed = Some(passed.map_or_else(|| inside.clone(), |passed| &passed & &inside));
            }
        }
        if let Some(passed) = passed {
            positions = positions.keep(&BooleanArray::new(passed, None));
        }
        positions = live(positions);
        for RowTest { columns, test } in &self.tests {
            if !positions.is_empty() {
                let values = columns.iter().map(|column| positions.take(read(*column)?)).collect::<Result<_>>()?;
                let verdicts = test(values, positions.len())?;
                positions = positions.keep(&verdicts);
            }
        }
        Ok(positions)
    }
}

/// Saves the caller from compiling an expression for each look-up of a key that is text.
fn equal_text(columns: &[HudiColumn], predicate: &Predicate) -> Option<RowTest> {
    let Predicate::Compare { column, comparison: Comparison::Equal, value: Value::Bytes(bytes) } = predicate else {
        return None;
    };
    let text = str::from_utf8(bytes).ok().filter(|_| columns[*column].data_type == HudiType::String)?;
    let text = StringArray::new_scalar(text);
    Some(RowTest { columns: vec![*column], test: Box::new(move |values, _| Ok(eq(&values[0], &text)?)) })
}

fn integer_range(columns: &[HudiColumn], predicate: &Predicate) -> Option<(usize, RangeInclusive<i128>)> {
    use HudiType::{Date, Int, LocalTimestamp, Long, Timestamp};
    let &Predicate::Compare { column, comparison, value: Value::Integer(value) } = predicate else { return None };
    let (min, max) = match columns[column].data_type {
        Int | Date => (i32::MIN.into(), i32::MAX.into()),
        Long | Timestamp | LocalTimestamp => (i64::MIN.into(), i64::MAX.into()),
        _ => return None,
    };
    let (low, high) = match comparison {
        Comparison::Equal => (value, value),
        Comparison::Less => (min, value - 1),
        Comparison::LessOrEqual => (min, value),
        Comparison::Greater => (value + 1, max),
        Comparison::GreaterOrEqual => (value, max),
        Comparison::NotEqual => return None,
    };
    Some((column, low.max(min)..=high.min(max)))
}

fn covers(range: &RangeInclusive<i128>, bounds: &Bounds) -> bool {
    bounds.has_no_nulls
        && matches!(&bounds.range, Some((Value::Integer(min), Value::Integer(max))) if range.contains(min) && range.contains(max))
}

/// Which values of a 32- or 64-bit column lie in a range that the column's type can hold.
fn within(values: &dyn Array, range: &RangeInclusive<i128>) -> BooleanBuffer {
    if range.is_empty() {
        return BooleanBuffer::new_unset(values.len());
    }
    // Counted from the range's start, and wrapping, the values inside are the small ones: one comparison does.
    let (data, start, span) = (values.to_data(), *range.start(), range.end() - range.start());
    let inside = match values.data_type().primitive_width() {
        Some(4) => {
            pack(&data.buffer::<u32>(0)[..values.len()], |value| value.wrapping_sub(start as u32) <= span as u32)
        }
        _ => pack(&data.buffer::<u64>(0)[..values.len()], |value| value.wrapping_sub(start as u64) <= span as u64),
    };
    values.nulls().map_or_else(|| inside.clone(), |known| &inside & known.inner())
}

/// Tests into bytes, which the compiler vectorises, and then packs those into bits.
fn pack<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    /// Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut bits = Vec::<u8>::with_capacity(values.len().next_multiple_of(1024) / 8);
    for chunk in values.chunks(1024) {
        let mut bytes = [0u8; 1024];
        bytes.iter_mut().zip(chunk).for_each(|(byte, value)| *byte = test(*value).into());
        bits.extend(
            bytes.as_chunks().0.iter().map(|eight| (u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56) as u8),
        );
    }
    BooleanBuffer::new(Buffer::from_vec(bits), 0, values.len())
}
