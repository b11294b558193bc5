//! What names mean at one place in a statement.
//!
//! Names are resolved here and nowhere else. The plan's own column names are made unique, so SQL's may repeat.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::SqlType;

use super::errors::{ambiguous_column, undefined_column};
use super::rows::{Output, Rows};
use super::typed::{Typed, column};
use super::{Binder, HIDDEN_KEY};
use crate::{Error, Result, SqlState};

/// The value of [`HIDDEN_KEY`] on a column that was selected by name: an alias can replace metadata, but not drop it.
pub(super) const SHOWN: &str = "shown";

/// A column that a statement can name.
#[derive(Clone)]
pub(super) struct Named {
    pub schema: Option<String>,
    pub relation: Option<String>,
    pub name: String,
    /// What the plan calls it.
    pub column: Column,
    pub ty: SqlType,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Visibility {
    Ordinary,
    /// Part of no `*`.
    Hidden,
    /// Replaced by the joint column of a `USING` join, and reached only through its table's name.
    Merged,
}

impl Named {
    pub fn new(relation: Option<&str>, name: &str, column: Column, ty: SqlType) -> Self {
        let relation = relation.map(str::to_owned);
        Self { schema: None, relation, name: name.to_owned(), column, ty, visibility: Visibility::Ordinary }
    }

    pub fn all(schema: &DFSchema) -> Result<Vec<Self>> {
        let named = schema.iter().map(|(qualifier, field)| {
            let hidden = field.metadata().get(HIDDEN_KEY).is_some_and(|value| value != SHOWN);
            Ok(Self {
                schema: None,
                relation: qualifier.map(|qualifier| qualifier.table().to_owned()),
                name: field.name().clone(),
                column: Column::new(qualifier.cloned(), field.name()),
                ty: SqlType::from_field(field)
                    .ok_or_else(|| Error::unsupported(format_args!("the type of column \"{}\"", field.name())))?,
                visibility: if hidden { Visibility::Hidden } else { Visibility::Ordinary },
            })
        });
        named.collect()
    }

    pub fn value(&self) -> Typed {
        Typed::new(Expr::Column(self.column.clone()), self.ty.clone())
    }

    pub fn output(&self) -> Output {
        Output { name: self.name.clone(), value: self.value() }
    }

    pub fn belongs_to(&self, qualifier: &[String]) -> bool {
        match qualifier {
            [] => self.visibility != Visibility::Merged,
            [relation] => self.relation.as_ref() == Some(relation),
            [.., schema, relation] => {
                self.relation.as_ref() == Some(relation) && self.schema.as_ref().is_none_or(|own| own == schema)
            }
        }
    }
}

/// A `FROM` item, or several joined.
pub(super) struct Source {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
    /// The order of a sorted subquery. SQL does not promise to keep it, but PostgreSQL does and queries rely on it.
    pub order: Vec<SortExpr>,
}

/// A query named by `WITH`.
pub(super) struct Cte {
    pub name: String,
    pub rows: Rows,
    pub uses: Cell<usize>,
}

/// Calls that a plan node of their own computes, each with the name of the column that stands for it meanwhile.
#[derive(Default)]
pub(super) struct Lifted(RefCell<Vec<(Expr, String)>>);

impl Lifted {
    pub fn add(&self, binder: &Binder, kind: &str, call: Expr) -> Expr {
        let mut calls = self.0.borrow_mut();
        let known = calls.iter().position(|(other, _)| *other == call).unwrap_or_else(|| {
            calls.push((call, binder.fresh_name(kind)));
            calls.len() - 1
        });
        column(&calls[known].1)
    }

    pub fn take(&self) -> Vec<(Expr, String)> {
        self.0.take()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub binder: &'a Binder,
    pub parent: Option<&'a Scope<'a>>,
    pub columns: &'a [Named],
    pub ctes: &'a [Cte],
    /// For messages about what is not allowed here.
    pub clause: &'static str,
    pub aggregates: Option<&'a Lifted>,
    pub windows: Option<&'a Lifted>,
    /// The arrays behind calls of set-returning functions.
    pub sets: Option<&'a Lifted>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// See [`Source::order`].
    pub order: &'a [SortExpr],
    /// How deep in expressions this place lies.
    pub depth: usize,
}

impl<'a> Scope<'a> {
    pub fn root(binder: &'a Binder, columns: &'a [Named], clause: &'static str) -> Self {
        let (aggregates, windows, sets) = (None, None, None);
        Self {
            binder,
            parent: None,
            columns,
            ctes: &[],
            clause,
            aggregates,
            windows,
            sets,
            named_windows: &[],
            order: &[],
            depth: 0,
        }
    }

    /// A scope in which this one's columns are outer references.
    pub fn inner(&'a self, columns: &'a [Named], clause: &'static str) -> Self {
        Self { parent: Some(self), depth: self.depth, ..Self::root(self.binder, columns, clause) }
    }

    /// The same names, where only plain expressions are allowed.
    pub fn plain(&self, clause: &'static str) -> Self {
        Self { clause, aggregates: None, windows: None, sets: None, ..*self }
    }

    fn outwards(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    pub fn cte(&self, name: &str) -> Option<&'a Cte> {
        self.outwards().find_map(|scope| scope.ctes.iter().find(|cte| cte.name == name))
    }

    pub fn column(&self, qualifier: &[String], name: &str) -> Result<Typed> {
        for (depth, scope) in self.outwards().enumerate() {
            let mut matches = scope.columns.iter().filter(|named| named.name == name && named.belongs_to(qualifier));
            match (matches.next(), matches.next()) {
                (Some(_), Some(_)) => return Err(ambiguous_column(name)),
                (Some(named), None) if depth == 0 => return Ok(named.value()),
                (Some(named), None) => {
                    let reference = Expr::OuterReferenceColumn(Arc::new(named.ty.field(name)), named.column.clone());
                    return Ok(Typed::new(reference, named.ty.clone()));
                }
                _ if !qualifier.is_empty() && scope.has_relation(qualifier) => {
                    let message = format!("column {}.{name} does not exist", qualifier.join("."));
                    return Err(SqlState::UNDEFINED_COLUMN.error(message));
                }
                _ => {}
            }
        }
        Err(match qualifier.last() {
            Some(relation) => missing_relation(relation),
            None if self.has_relation(&[name.to_owned()]) => Error::unsupported("a whole row as a value"),
            None => undefined_column(name),
        })
    }

    pub fn has_relation(&self, qualifier: &[String]) -> bool {
        self.columns.iter().any(|named| named.belongs_to(qualifier))
    }
}

pub(super) fn missing_relation(name: &str) -> Error {
    SqlState::UNDEFINED_TABLE.error(format!("missing FROM-clause entry for table \"{name}\""))
}

pub(super) fn identifier(ident: &ast::Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

pub(super) fn name_parts(name: &ast::ObjectName) -> Result<Vec<String>> {
    let computed = || Error::unsupported("a computed name");
    name.0.iter().map(|part| part.as_ident().map(identifier).ok_or_else(computed)).collect()
}
