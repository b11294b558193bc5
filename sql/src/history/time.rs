//! Arguments that are times on a table's timeline.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::execution::TaskContext;
use lakewire_table::history::{self, Range};
use lakewire_table::{InstantTime, Snapshot};

use crate::Result;
use crate::call::{Argument, about_argument, invalid};
use crate::read::Run;

pub(super) const START: &str = "start_time";
pub(super) const END: &str = "end_time";

/// An array of one row as text.
pub(super) fn text(value: &ArrayRef) -> Result<String> {
    if value.logical_null_count() > 0 {
        return Err(invalid("it cannot be NULL"));
    }
    Ok(cast(value, &DataType::Utf8)?.as_string::<i32>().value(0).to_owned())
}

/// Text in one of Hudi's formats, a date, or a timestamp.
pub(super) fn instant_time(value: &ArrayRef, snapshot: &Snapshot) -> Result<InstantTime> {
    if value.logical_null_count() > 0 {
        return Err(invalid("a time cannot be NULL"));
    }
    let DataType::Timestamp(_, zone) = value.data_type() else { return Ok(history::parse_time(&text(value)?)?) };
    let micros = cast(value, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
    let time = micros.as_primitive::<TimestampMicrosecondType>().value_as_datetime(0);
    let time = time.ok_or_else(|| invalid("the time is out of range"))?;
    Ok(if zone.is_some() { history::absolute_time(snapshot, time.and_utc()) } else { history::local_time(time) }?)
}

/// The two ends of `hudi_table_changes`.
pub(crate) struct Times {
    pub start: Argument,
    pub end: Option<Argument>,
}

impl Times {
    pub async fn range(&self, snapshot: &Snapshot, run: &Run, context: &Arc<TaskContext>) -> Result<Range> {
        let start = self.start.value(run, context).await?;
        let start = match text(&start).is_ok_and(|word| word.eq_ignore_ascii_case("earliest")) {
            true => None,
            false => Some(instant_time(&start, snapshot).map_err(about_argument(START))?),
        };
        let end = match &self.end {
            Some(end) => Some(instant_time(&end.value(run, context).await?, snapshot).map_err(about_argument(END))?),
            None => None,
        };
        Ok(Range { start, end })
    }
}
