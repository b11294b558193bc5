//! The functions that tell of the server and the session. Plans are cached by settings and catalog version, so within
//! a plan these are constants.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use lakewire_catalog::Catalog;

use super::Settings;
use super::settings::SERVER_VERSION;
use crate::Result;

pub(super) fn session_functions(catalog: &Arc<Catalog>, settings: &Settings) -> Vec<ScalarUDF> {
    let constant = |name, text: String| without_arguments(name, move || Ok(Some(text.clone())));
    let (catalog, search_path) = (catalog.clone(), settings.search_path());
    let current_schema = move || {
        let names = catalog.names()?;
        Ok(search_path.iter().find(|schema| names.has_schema(schema)).cloned())
    };
    vec![
        constant("version", format!("PostgreSQL {SERVER_VERSION} (lakewire {})", env!("CARGO_PKG_VERSION"))),
        constant("current_database", settings.database.clone()),
        constant("current_user", settings.role().into()),
        constant("session_user", settings.role().into()),
        without_arguments("current_schema", current_schema),
        current_setting(settings.clone()),
    ]
}

fn without_arguments(name: &str, answer: impl Fn() -> Result<Option<String>> + Send + Sync + 'static) -> ScalarUDF {
    let run = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::Utf8(answer()?)));
    create_udf(name, Vec::new(), DataType::Utf8, Volatility::Immutable, Arc::new(run))
}

fn current_setting(settings: Settings) -> ScalarUDF {
    let run = move |arguments: &[ColumnarValue]| {
        let names = ColumnarValue::values_to_arrays(arguments)?;
        let values = names[0].as_string::<i32>().iter().map(|name| name.map(|name| settings.get(name)).transpose());
        Ok(ColumnarValue::Array(Arc::new(values.collect::<Result<StringArray>>()?)))
    };
    create_udf("current_setting", vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(run))
}
