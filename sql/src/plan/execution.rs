//! What one run of a plan brings with it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;
use lakewire_catalog::{CatalogTable, CatalogView, TableState};
use tokio_util::sync::CancellationToken;

use crate::session::Environment;
use crate::{Result, SqlState};

#[derive(Clone)]
pub(crate) struct Execution {
    /// One row each.
    pub parameters: Vec<ArrayRef>,
    pub lifted_vectors: Arc<[String]>,
    /// What `now()` gives.
    pub started: DateTime<Utc>,
    pub cancel: CancellationToken,
    pub catalog: Arc<CatalogView>,
    /// What [`crate::read::given_rows`] reads.
    pub given_rows: Vec<RecordBatch>,
}

impl Execution {
    /// DataFusion hands this to every plan node.
    pub fn into_context(self, environment: &Environment) -> Arc<TaskContext> {
        let (config, runtime) = (
            environment.state.config().clone().with_extension(Arc::new(self)),
            environment.state.runtime_env().clone(),
        );
        // A physical plan looks up no function by name.
        let (scalar, higher_order, aggregate, window) = Default::default();
        Arc::new(TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime))
    }

    pub fn of(context: &TaskContext) -> Arc<Self> {
        context.session_config().get_extension().expect("every context is made from an execution")
    }

    /// The table for reading its rows.
    pub fn state_of(&self, table: &Arc<CatalogTable>) -> Result<TableState> {
        Ok(self.catalog.read(table)?)
    }

    /// The value of `$n`.
    pub fn parameter(&self, id: &str) -> Result<&ArrayRef> {
        let value = id[1..].parse::<usize>().ok().and_then(|number| self.parameters.get(number.checked_sub(1)?));
        value.ok_or_else(|| SqlState::UNDEFINED_PARAMETER.error(format!("there is no parameter {id}")))
    }

    /// Replaces parameters by their values.
    pub fn bind(&self, expr: Expr) -> datafusion::error::Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            let Expr::Placeholder(Placeholder { id, field }) = &part else { return Ok(Transformed::no(part)) };
            let tags = field.as_ref().map(|field| FieldMetadata::from(field.as_ref())).filter(|tags| !tags.is_empty());
            Ok(Transformed::yes(Expr::Literal(ScalarValue::try_from_array(self.parameter(id)?, 0)?, tags)))
        })
    }
}
