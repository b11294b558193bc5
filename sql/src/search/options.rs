//! The values of k, metric, algorithm, filter and max_distance, by Hudi's rules.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use lakewire_catalog::SqlType;
use lakewire_search::Metric;

use crate::call::{about_argument, invalid};
use crate::{Error, Result};

/// The optional arguments after k, and k, in order, with the type that an untyped parameter gets.
pub(super) const OPTIONS: [(&str, SqlType); 5] = [
    ("k", SqlType::Integer),
    ("metric", SqlType::Text),
    ("algorithm", SqlType::Text),
    ("filter", SqlType::Text),
    ("max_distance", SqlType::Double),
];

pub(super) struct Options {
    pub k: usize,
    pub metric: Metric,
    pub filter: Option<String>,
    pub max_distance: Option<f64>,
}

impl Default for Options {
    /// k has no default; this one stands for it until it is known.
    fn default() -> Self {
        Self { k: 10, metric: Metric::Cosine, filter: None, max_distance: None }
    }
}

impl Options {
    /// Takes one of [`OPTIONS`] and a one-row array.
    pub fn set(&mut self, name: &str, value: &ArrayRef) -> Result<()> {
        self.read(name, value).map_err(about_argument(name))
    }

    fn read(&mut self, name: &str, value: &ArrayRef) -> Result<()> {
        if value.logical_null_count() > 0 {
            return if matches!(name, "filter" | "max_distance") { Ok(()) } else { Err(invalid("it cannot be NULL")) };
        }
        let as_text = || Ok::<_, Error>(cast(value, &DataType::Utf8)?.as_string::<i32>().value(0).to_owned());
        let text = || if value.data_type().is_string() { as_text() } else { Err(invalid("it must be a string")) };
        match name {
            "k" => {
                let written = as_text()?;
                let k = written.trim().parse::<i32>().ok().filter(|k| *k > 0);
                self.k = k.ok_or_else(|| {
                    invalid(format!("it must be a whole number from 1 to {}, not {written}", i32::MAX))
                })? as usize;
            }
            "metric" => self.metric = metric(&text()?)?,
            "algorithm" => check_algorithm(&text()?)?,
            "filter" => self.filter = Some(text()?).filter(|filter| !filter.trim().is_empty()),
            _ => {
                let number = value.data_type().is_numeric().then(|| cast(value, &DataType::Float64)).transpose()?;
                let number = number
                    .map(|number| number.as_primitive::<Float64Type>().value(0))
                    .filter(|number| !number.is_nan());
                self.max_distance = Some(number.ok_or_else(|| invalid("it must be a number"))?);
            }
        }
        Ok(())
    }
}

fn metric(name: &str) -> Result<Metric> {
    match name.to_lowercase().as_str() {
        "cosine" => Ok(Metric::Cosine),
        "l2" | "euclidean" => Ok(Metric::L2),
        "dot_product" | "inner_product" => Ok(Metric::DotProduct),
        _ => {
            Err(invalid(format!("unknown metric \"{name}\"")).with_hint("The metrics are cosine, l2 and dot_product."))
        }
    }
}

fn check_algorithm(name: &str) -> Result<()> {
    let refusal = match name.to_lowercase().as_str() {
        "brute_force" => return Ok(()),
        "index" | "ivf_pq" | "ivf_rabitq" | "ivf_rabitq_mdt" => Error::unsupported("a search through a vector index"),
        _ => invalid(format!("unknown algorithm \"{name}\"")),
    };
    Err(refusal.with_hint("Use brute_force, which is exact."))
}
