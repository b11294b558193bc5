//! Turns SQL conditions into the storage layer's filter, at the start of each run, when parameters have values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Like, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use lakewire_catalog::TableColumns;
use lakewire_table::read::{Comparison, Filter, Predicate, RowTest, Value};

use super::constants::{stored_values, widens_integer};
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
        let translator = Translator { conditions: self, columns, execution: &execution };
        let mut add = |expr: &Expr, predicate| {
            filter.add(&columns.stored, predicate, || {
                let mut properties = ExecutionProps::new();
                properties.config_options = Some(options.clone());
                translator.row_test(&execution.bind(expr.clone())?.data, &properties)
            })
        };
        for expr in self.exprs.iter().flat_map(split_conjunction) {
            // Simplifying takes longer than a short search, and does nothing for a column beside constants.
            if let Some(predicate) = translator.plain_predicate(expr) {
                add(expr, predicate)?;
                continue;
            }
            let context = SimplifyContext::builder()
                .with_schema(self.schema.clone())
                .with_config_options(options.clone())
                .with_query_execution_start_time(Some(execution.started));
            let simple = ExprSimplifier::new(context.build()).simplify(execution.bind(expr.clone())?.data)?;
            split_conjunction(&simple).into_iter().try_for_each(|part| add(part, translator.predicate(part)))?;
        }
        Ok(())
    }

    fn place(&self, expr: &Expr) -> Option<usize> {
        Some(self.places[self.schema.maybe_index_of_column(expr.try_as_col()?)?])
    }

    /// The table's column that one side of a comparison is.
    pub(super) fn compared_place(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Cast(cast) if widens_integer(&cast.expr.get_type(&self.schema).ok()?, cast.field.data_type()) => {
                self.place(&cast.expr)
            }
            _ => self.place(expr),
        }
    }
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
    execution: &'a Execution,
}

impl Translator<'_> {
    fn place(&self, expr: &Expr) -> Option<usize> {
        self.conditions.place(expr)
    }

    /// For a comparison of a column with one constant, or with a list of them.
    fn plain_predicate(&self, expr: &Expr) -> Option<Predicate> {
        let is_plain = match expr {
            Expr::BinaryExpr(binary) => comparison(binary.op).is_some(),
            // A list of floats is searched by their bits, and the simplifier makes comparisons of a short one.
            Expr::InList(list) => list.expr.get_type(&self.conditions.schema).is_ok_and(|listed| !listed.is_floating()),
            _ => false,
        };
        is_plain.then(|| self.known_predicate(expr))?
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
            Expr::InList(list) if !list.negated => {
                let (column, mut values) = (self.conditions.compared_place(&list.expr)?, Vec::new());
                for item in &list.list {
                    stored_values(self.columns, column, &self.constant(item)?, |value| values.push(value))?;
                }
                Some(Predicate::one_of(column, values))
            }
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
        let (column, comparison) = (self.conditions.compared_place(column)?, comparison(operator)?);
        // Nothing compares with NULL.
        let mut predicate = Predicate::Or(Vec::new());
        let compare = |value| predicate = Predicate::Compare { column, comparison, value };
        stored_values(self.columns, column, &self.constant(constant)?, compare)?;
        Some(predicate)
    }

    /// One value. An integer may come in a narrower type than the expression's.
    fn constant(&self, expr: &Expr) -> Option<ArrayRef> {
        match expr {
            Expr::Literal(value, _) => value.to_array().ok(),
            Expr::Placeholder(parameter) => self.execution.parameter(&parameter.id).ok().cloned(),
            Expr::Cast(cast) => {
                self.constant(&cast.expr).filter(|value| widens_integer(value.data_type(), cast.field.data_type()))
            }
            _ => None,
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
