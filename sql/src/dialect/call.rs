//! `CALL procedure(...)`. A procedure that only lists is planned as a query of a table function.

use datafusion::sql::sqlparser::ast::{SetExpr, TableFactor, TableFunctionArgs};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::Tokens;
use super::{Command, parse_query};
use crate::Result;
use crate::history::PROCEDURE_MARK;

impl Tokens<'_> {
    pub fn call(&mut self) -> Result<Command> {
        // Spark's procedures may be written `system.name`.
        let name = self.dotted()?.join(".");
        let function = format!("{PROCEDURE_MARK}{}", name.strip_prefix("system.").unwrap_or(&name));
        self.expect_token(Token::LParen)?;
        let arguments = TableFunctionArgs { args: self.parser.parse_optional_args()?, settings: None };
        let (mut query, _) = parse_query("SELECT * FROM function")?;
        if let SetExpr::Select(select) = &mut *query.body
            && let TableFactor::Table { name, args, .. } = &mut select.from[0].relation
        {
            *name = vec![datafusion::sql::sqlparser::ast::Ident::with_quote('"', function)].into();
            *args = Some(arguments);
        }
        Ok(Command::Query(query.into()))
    }
}
