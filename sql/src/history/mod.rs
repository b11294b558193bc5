//! A table's past in SQL: `TIMESTAMP AS OF`, Hudi's table functions, and its procedures.
//!
//! Plans are cached, so only tables and columns are fixed when a call is planned. Times are looked up at each run.

mod cdc;
mod json;
mod listing;
mod metadata;
mod time;
mod version;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::FunctionArg;
use lakewire_catalog::SqlType;
pub(crate) use version::{Version, as_of};

use crate::call::{CallSite, Given, Signature, about_argument, invalid};
use crate::read::TableRead;
use crate::{Result, SqlState};

/// Starts the name of the table function that a `CALL` is planned as. No statement can hold it.
pub(crate) const PROCEDURE_MARK: char = '\0';

struct Function {
    name: &'static str,
    /// The first is always the table.
    arguments: &'static [&'static str],
    required: usize,
    plan: fn(&mut CallSite, &Given, TableRead) -> Result<LogicalPlan>,
}

const FUNCTIONS: [Function; 4] = [
    Function { name: "hudi_query", arguments: &["table", "query_type"], required: 2, plan: query },
    Function {
        name: "hudi_table_changes",
        arguments: &["table", "format", "start_time", "end_time"],
        required: 3,
        plan: table_changes,
    },
    Function { name: "hudi_query_timeline", arguments: &["table", "archived"], required: 1, plan: metadata::timeline },
    Function { name: "hudi_filesystem_view", arguments: &["table", "partitions"], required: 1, plan: metadata::slices },
];

const PROCEDURES: [Function; 1] =
    [Function { name: "show_commits", arguments: &["table", "limit"], required: 1, plan: metadata::commits }];

/// `None` if the function is not one of these.
pub(crate) fn plan_function(site: &mut CallSite, name: &str, arguments: &[FunctionArg]) -> Result<Option<LogicalPlan>> {
    let function = match name.strip_prefix(PROCEDURE_MARK) {
        Some(name) => Some(PROCEDURES.iter().find(|known| known.name == name).ok_or_else(|| {
            SqlState::UNDEFINED_FUNCTION
                .error(format!("procedure {name} does not exist"))
                .with_hint(format!("The procedures are: {}.", PROCEDURES.map(|known| known.name).join(", ")))
        })?),
        None => FUNCTIONS.iter().find(|known| known.name == name),
    };
    let Some(&Function { name, arguments: names, required, plan }) = function else { return Ok(None) };
    let given = Signature { function: name, arguments: names, required, aliases: &[] }.match_arguments(arguments)?;
    let table = table_of(&site.relation(&given, "table")?, &given.word("table")?)?;
    plan(site, &given, table).map(Some)
}

/// Only a table has a past.
fn table_of(relation: &LogicalPlan, name: &str) -> Result<TableRead> {
    let provider =
        if let LogicalPlan::TableScan(scan) = relation { source_as_provider(&scan.source).ok() } else { None };
    let table = provider.and_then(|provider| provider.downcast_ref::<TableRead>().cloned());
    table.ok_or_else(|| SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a table, so it has no timeline")))
}

fn query(site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
    match given.word("query_type")?.as_str() {
        "snapshot" => table.plan("hudi_query"),
        "read_optimized" => Version::ReadOptimized.scan(site, table, "hudi_query"),
        other => Err(about_argument("query_type")(invalid(format!(
            "it must be snapshot or read_optimized, not \"{other}\""
        )))),
    }
}

fn table_changes(site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
    let start = site.argument(given, time::START, &SqlType::Text)?.expect("it is required");
    let times = time::Times { start, end: site.argument(given, time::END, &SqlType::Text)? };
    match given.word("format")?.as_str() {
        "latest_state" => Version::Changes(times).scan(site, table, "hudi_table_changes"),
        "cdc" => cdc::plan(table, times),
        other => Err(about_argument("format")(invalid(format!("it must be latest_state or cdc, not \"{other}\"")))),
    }
}
