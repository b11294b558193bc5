//! Turns SQL conditions into the storage layer's filter, at the start of each run, when parameters have values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use lakewire_catalog::TableColumns;
use lakewire_table::read::{Comparison, Filter, Predicate, RowTest, Value};

use super::from_stored;
use crate::plan::Execution;
use crate::{Error, Result};

/// Conditions on a table's rows, perhaps under a view's names for its columns.
pub(crate) struct Conditions {
    pub exprs: Vec<Expr>,
    pub schema: DFSchemaRef,
    /// The table's column behind each of the schema's.
    pub places: Arc<[usize]>,
}

impl Conditions {
    pub fn add_to(&self, filter: &mut Filter, columns: &Arc<TableColumns>, context: &TaskContext) -> Result<()> {
        let (execution, options) = (Execution::of(context), context.session_config().options());
        let translator = Translator { conditions: self, columns };
        let simplify = |expr: Expr| {
            let context = SimplifyContext::builder()
                .with_schema(self.schema.clone())
                .with_config_options(options.clone())
                .with_query_execution_start_time(Some(execution.started));
            ExprSimplifier::new(context.build()).simplify(expr)
        };
        for expr in &self.exprs {
            for bound in split_conjunction_owned(execution.bind(expr.clone())?.data) {
                // Simplifying takes longer than a short search, and does nothing for a column beside a constant.
                let is_plain = !matches!(translator.predicate(&bound), Predicate::Unknown) && is_comparison(&bound);
                for part in if is_plain { vec![bound] } else { split_conjunction_owned(simplify(bound)?) } {
                    let mut properties = ExecutionProps::new();
                    properties.config_options = Some(options.clone());
                    filter.add(&columns.stored, translator.predicate(&part), || {
                        translator.row_test(&part, &properties)
                    })?;
                }
            }
        }
        Ok(())
    }
}

fn is_comparison(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(binary) if comparison(binary.op).is_some())
}

fn comparison(operator: Operator) -> Option<Comparison> {
    Some(match operator {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

struct Translator<'a> {
    conditions: &'a Conditions,
    columns: &'a Arc<TableColumns>,
}

impl Translator<'_> {
    fn place(&self, expr: &Expr) -> Option<usize> {
        Some(self.conditions.places[self.conditions.schema.maybe_index_of_column(expr.try_as_col()?)?])
    }

    fn predicate(&self, expr: &Expr) -> Predicate {
        self.known_predicate(expr).unwrap_or(Predicate::Unknown)
    }

    fn known_predicate(&self, expr: &Expr) -> Option<Predicate> {
        let boolean =
            |column: &Expr, value: bool| self.compare(column, Operator::Eq, &Expr::Literal(value.into(), None));
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                Some(Predicate::And(vec![self.predicate(left), self.predicate(right)]))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(Predicate::Or(vec![self.predicate(left), self.predicate(right)]))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.compare(left, *op, right).or_else(|| self.compare(right, op.swap()?, left))
            }
            Expr::InList(list) if !list.negated => list
                .list
                .iter()
                .map(|item| self.compare(&list.expr, Operator::Eq, item))
                .collect::<Option<_>>()
                .map(Predicate::Or),
            Expr::Like(like) => self.prefix(like),
            Expr::IsNull(column) => self.place(column).map(Predicate::IsNull),
            Expr::IsNotNull(column) => self.place(column).map(Predicate::IsNotNull),
            Expr::Column(_) => boolean(expr, true),
            Expr::IsTrue(column) => boolean(column, true),
            Expr::Not(column) | Expr::IsFalse(column) => boolean(column, false),
            Expr::Literal(value, _) if *value != ScalarValue::from(true) => Some(Predicate::Or(Vec::new())),
            _ => None,
        }
    }

    fn compare(&self, column: &Expr, operator: Operator, constant: &Expr) -> Option<Predicate> {
        let (column, comparison, constant) = (self.place(column)?, comparison(operator)?, constant.as_literal()?);
        let data_type = &self.columns.all[column].data_type;
        if !data_type.sorts_as_stored() || constant.data_type() != data_type.arrow() {
            return None;
        }
        let stored = self.columns.stored[column].data_type.arrow();
        match constant.is_null() {
            true => Some(Predicate::Or(Vec::new())),
            false => Some(Predicate::Compare {
                column,
                comparison,
                value: Value::of(&data_type.to_stored(&constant.to_array().ok()?, &stored).ok()?, 0)?,
            }),
        }
    }

    /// What `LIKE 'abc%'` says of the range of its column.
    fn prefix(&self, like: &Like) -> Option<Predicate> {
        let column =
            self.place(&like.expr).filter(|_| !like.negated && !like.case_insensitive && like.escape_char.is_none())?;
        let pattern = like.pattern.as_literal()?.try_as_str()??;
        let prefix = pattern.split(['%', '_', '\\']).next()?.as_bytes();
        let bound =
            |comparison, bytes: Vec<u8>| Predicate::Compare { column, comparison, value: Value::Bytes(bytes.into()) };
        // No text holds the byte 255.
        let (low, high) =
            (bound(Comparison::GreaterOrEqual, prefix.into()), bound(Comparison::Less, [prefix, &[u8::MAX]].concat()));
        self.columns.all[column]
            .data_type
            .sorts_as_stored()
            .then(|| Predicate::And(vec![low, high, Predicate::Unknown]))
    }

    fn row_test(&self, expr: &Expr, properties: &ExecutionProps) -> Result<RowTest> {
        let Conditions { schema, places, .. } = self.conditions;
        let mut used = expr
            .column_refs()
            .into_iter()
            .map(|column| schema.index_of_column(column))
            .collect::<Result<Vec<_>, _>>()?;
        used.sort_unstable();
        used.dedup();
        let fields = used
            .iter()
            .map(|index| schema.qualified_field(*index))
            .map(|(table, field)| (table.cloned(), field.clone()));
        let input = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let physical = create_physical_expr(expr, &input, properties, &Default::default())?;

        let columns: Vec<usize> = used.iter().map(|index| places[*index]).collect();
        let (table, read) = (self.columns.clone(), columns.clone());
        let test = move |stored: Vec<ArrayRef>, rows: usize| {
            let values = read
                .iter()
                .zip(&stored)
                .map(|(place, values)| from_stored(&table, *place, values))
                .collect::<Result<_>>()?;
            let batch = RecordBatch::try_new_with_options(
                input.inner().clone(),
                values,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?;
            // A condition that is a bare NULL has no type.
            Ok::<_, Error>(
                cast(&physical.evaluate(&batch)?.into_array(rows)?, &DataType::Boolean)?.as_boolean().clone(),
            )
        };
        Ok(RowTest {
            columns,
            test: Box::new(move |stored, rows| {
                test(stored, rows).map_err(|error| lakewire_table::Error::Other(error.into()))
            }),
        })
    }
}
