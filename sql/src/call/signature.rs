//! Matches a call's arguments to their names.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::{about_argument, invalid};
use crate::{Result, SqlState};

pub(crate) struct Signature<'a> {
    pub function: &'a str,
    /// In their order.
    pub arguments: &'a [&'static str],
    /// How many of the first arguments must be given.
    pub required: usize,
    /// Other names, each with the argument that it stands for.
    pub aliases: &'a [(&'a str, &'a str)],
}

/// The arguments as they were written.
pub(crate) struct Given<'a>(HashMap<&'static str, &'a ast::Expr>);

impl Signature<'_> {
    pub fn match_arguments<'a>(&self, written: &'a [FunctionArg]) -> Result<Given<'a>> {
        let Self { function, arguments: names, required, aliases } = *self;
        let fault = |message: String| {
            SqlState::UNDEFINED_FUNCTION
                .error(format!("{function} {message}"))
                .with_hint(format!("Its arguments are {}.", names.join(", ")))
        };
        let (mut given, mut has_named) = (HashMap::new(), false);
        for (place, argument) in written.iter().enumerate() {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                    let written = name.value.to_lowercase();
                    let own = aliases.iter().find(|(alias, _)| *alias == written).map_or(&*written, |(_, own)| own);
                    has_named = true;
                    let known = names.iter().find(|known| **known == own);
                    (known.ok_or_else(|| fault(format!("has no argument {written}")))?, arg)
                }
                FunctionArg::Unnamed(arg) if !has_named => {
                    (names.get(place).ok_or_else(|| fault(format!("takes at most {} arguments", names.len())))?, arg)
                }
                _ => return Err(SqlState::SYNTAX_ERROR.error("positional argument cannot follow named argument")),
            };
            let FunctionArgExpr::Expr(value) = value else {
                return Err(fault(format!("needs a value for argument {name}")));
            };
            if given.insert(*name, value).is_some() {
                return Err(fault(format!("is given argument {name} twice")));
            }
        }
        match names[..required].iter().find(|name| !given.contains_key(**name)) {
            Some(missing) => Err(fault(format!("needs argument {missing}"))),
            None => Ok(Given(given)),
        }
    }
}

impl<'a> Given<'a> {
    pub fn get(&self, name: &str) -> Option<&'a ast::Expr> {
        self.0.get(name).copied()
    }

    /// A required argument that decides the call's columns, and so must be a string literal.
    pub fn word(&self, name: &str) -> Result<String> {
        let text = if let ast::Expr::Value(value) = self.0[name] { value.value.clone().into_string() } else { None };
        text.ok_or_else(|| about_argument(name)(invalid("it must be a name in single quotes")))
    }
}
