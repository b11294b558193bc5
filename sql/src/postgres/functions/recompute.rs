//! An aggregate over a moving frame that starts afresh for each row.
//!
//! DataFusion takes a row that leaves the frame back out of the result. Some aggregates cannot do that, and with floats
//! it is wrong: one NaN or one large value spoils every later row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::PhysicalExpr;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Recompute(pub Arc<AggregateUDF>);

impl AggregateUDFImpl for Recompute {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame {
            function: self.0.clone(),
            returns: call.return_field,
            schema: call.schema.clone(),
            arguments: call.exprs.to_vec(),
            fields: call.expr_fields.to_vec(),
            rows: Vec::new(),
        }))
    }
}

#[derive(Debug)]
struct Frame {
    function: Arc<AggregateUDF>,
    returns: FieldRef,
    schema: Schema,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    /// One array for each argument, or none before the first row.
    rows: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        self.rows = match self.rows.is_empty() {
            true => entering.to_vec(),
            false => self.rows.iter().zip(entering).map(|(old, new)| concat(&[old, new])).collect::<Result<_, _>>()?,
        };
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        let count = leaving[0].len();
        self.rows.iter_mut().for_each(|array| *array = array.slice(count, array.len() - count));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.function.accumulator(AccumulatorArgs {
            return_field: self.returns.clone(),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.arguments,
            expr_fields: &self.fields,
        })?;
        if !self.rows.is_empty() {
            fresh.update_batch(&self.rows)?;
        }
        fresh.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.iter().map(|array| array.get_array_memory_size()).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion::common::internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a window frame has no partial state")
    }
}
