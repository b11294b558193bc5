//! What scripts over the simple protocol cannot see: parameter types, Spark's type names and the shape of a predicate.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, table_scan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use lakewire_catalog::{Column, SqlType};

use super::{Binder, Relations, Spelling, install, sql_type};
use crate::Result;

fn parser(text: &str) -> Parser<'static> {
    Parser::new(&PostgreSqlDialect {}).try_with_sql(text).unwrap()
}

fn parse_type(name: &str, spelling: Spelling) -> Result<SqlType> {
    sql_type(&parser(name).parse_data_type().unwrap(), spelling)
}

fn columns() -> Vec<Column> {
    let declared = [
        ("id", "bigint"),
        ("code", "varchar(3)"),
        ("price", "numeric(6,2)"),
        ("weight", "real"),
        ("made", "date"),
        ("embedding", "vector(2)"),
    ];
    declared.map(|(name, ty)| Column::new(name, parse_type(ty, Spelling::Postgres).unwrap())).into()
}

fn scan() -> LogicalPlan {
    let schema = Schema::new(columns().iter().map(Column::field).collect::<Vec<_>>());
    table_scan(Some("t"), &schema, None).unwrap().build().unwrap()
}

struct OneTable;

impl Relations for OneTable {
    fn table(&self, _: &Binder, _: &TableReference) -> Result<LogicalPlan> {
        Ok(scan())
    }

    fn table_as_of(
        &self,
        _: &Binder,
        _: &TableReference,
        _: &ast::Expr,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        Ok(scan())
    }

    fn function(
        &self,
        _: &Binder,
        _: &str,
        _: &[ast::FunctionArg],
        _: &mut dyn RelationPlannerContext,
    ) -> Result<Option<LogicalPlan>> {
        Ok(None)
    }
}

fn binder(declared: &[Option<SqlType>]) -> Binder {
    Binder::new(Arc::new(install(SessionStateBuilder::new()).build()), Arc::new(OneTable), declared)
}

fn parameters(binder: &Binder) -> String {
    binder.parameter_types().unwrap().iter().map(SqlType::to_string).collect::<Vec<_>>().join(", ")
}

#[test]
fn parameters_take_their_types_from_their_use() {
    for (query, expected) in [
        ("SELECT $1, $2 + 1, $3::varchar(2), lower($4)", "text, integer, character varying, text"),
        ("SELECT 1 FROM t WHERE code = $1 AND price > $2 AND $3 LIMIT $4", "text, numeric, boolean, bigint"),
        ("SELECT 1 FROM t WHERE id = ANY ($1) AND made BETWEEN $2 AND $3", "bigint[], date, date"),
        ("SELECT 1 FROM t WHERE $1 IS NULL OR id = $1 OR $2 IS NULL", "bigint, text"),
        ("SELECT coalesce($1, weight), now() + $2, embedding = $3 FROM t", "real, interval, vector"),
        ("SELECT $2 UNION SELECT made FROM t", "text, date"),
    ] {
        let binder = binder(&[]);
        let plan = binder.query(*parser(query).parse_query().unwrap()).unwrap().plan;
        assert_eq!(parameters(&binder), expected, "{query}");
        assert!(plan.get_parameter_types().unwrap().values().all(Option::is_some), "{query}");
    }
}

#[test]
fn a_literal_takes_its_columns_type_only_where_that_is_exact() {
    for (condition, expected) in [
        ("id >= 120 AND 130 > id", "t.id >= Int64(120) AND t.id < Int64(130)"),
        ("id = 2.0", "t.id = Int64(2)"),
        ("id < 2.5", "CAST(t.id AS Decimal128(38, 1)) < Decimal128(2.5,38,1)"),
        ("price = 1.5", "t.price = Decimal128(1.50,6,2)"),
        ("weight > 0.5", "t.weight > Float32(0.5)"),
        ("weight > 0.1", "CAST(t.weight AS Float64) > Float64(0.1)"),
        ("code = 'longer'", "t.code = Utf8(\"longer\")"),
        ("made < TIMESTAMP '2024-01-01'", "t.made < Date32(\"2024-01-01\")"),
        ("id = ANY ('{1,2}')", "t.id IN ([Int64(1), Int64(2)])"),
    ] {
        let bound = binder(&[]).predicate(parser(condition).parse_expr().unwrap(), &scan()).unwrap();
        assert_eq!(bound.to_string(), expected);
    }
}

#[test]
fn each_dialect_has_its_own_meaning_for_the_names_that_both_use() {
    let read = |name, spelling| parse_type(name, spelling).map_or_else(|e| e.state.code().into(), |ty| ty.to_string());
    for (name, postgres, spark) in [
        ("TIMESTAMP", "timestamp without time zone", "timestamp with time zone"),
        ("FLOAT", "double precision", "real"),
        ("DECIMAL[]", "numeric[]", "numeric(10,0)[]"),
    ] {
        assert_eq!([read(name, Spelling::Postgres), read(name, Spelling::Spark)], [postgres, spark]);
    }
    for (name, both) in [
        ("TIMESTAMP_NTZ", "timestamp without time zone"),
        ("TIMESTAMP_LTZ", "timestamp with time zone"),
        ("ARRAY<STRING>", "text[]"),
        ("LONG", "bigint"),
        ("BYTE", "tinyint"),
        ("BINARY", "bytea"),
        ("float(24)", "real"),
        ("pg_catalog.bpchar(2)", "character(2)"),
        ("VECTOR(3, INT8, FIXED_BYTES)", "vector(3, int8)"),
        ("VECTOR(16001)", "22023"),
        ("VECTOR(3, HALF)", "22023"),
        ("VECTOR(3)[]", "0A000"),
        ("int[][]", "0A000"),
        ("bigserial", "0A000"),
        ("nothing", "42704"),
    ] {
        assert_eq!([read(name, Spelling::Postgres), read(name, Spelling::Spark)], [both, both], "{name}");
    }
}
