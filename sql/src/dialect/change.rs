//! The statements that change rows. Their queries and expressions are sqlparser's.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, TableWithJoins, With};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Name;
use super::grammar::opens_list;
use super::tokens::Tokens;
use crate::{Error, Result, SqlState};

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Rows(Box<RowChange>, Option<ExplainOptions>),
    Truncate { tables: Vec<Name>, partition: PartitionSpec },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExplainOptions {
    pub analyze: bool,
    pub summary: bool,
}

/// `PARTITION (a = 1, b)`.
pub(crate) type PartitionSpec = Vec<(String, Option<Expr>)>;

#[derive(Clone, Debug)]
pub(crate) struct RowChange {
    pub with: Option<With>,
    pub table: Name,
    pub alias: Option<String>,
    pub verb: ChangeVerb,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub(crate) enum ChangeVerb {
    Insert(InsertRows),
    Update { set: Vec<SetItem>, from: Vec<TableWithJoins>, filter: Option<Expr> },
    Delete { using: Vec<TableWithJoins>, filter: Option<Expr> },
    Merge { source: Box<TableWithJoins>, on: Expr, clauses: Vec<MergeClause> },
}

#[derive(Clone, Debug)]
pub(crate) struct InsertRows {
    pub overwrites: bool,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
    /// With none, one row of defaults.
    pub source: Option<Box<Query>>,
    pub on_conflict: Option<Box<OnConflict>>,
}

#[derive(Clone, Debug)]
pub(crate) struct OnConflict {
    pub target: ConflictTarget,
    /// `None` for DO NOTHING.
    pub set: Option<Vec<SetItem>>,
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum ConflictTarget {
    Any,
    Constraint(String),
    Columns { columns: Vec<Expr>, predicate: Option<Box<Expr>> },
}

/// `a = 1`, or `(a, b) = ...`. A column's name may be dotted.
#[derive(Clone, Debug)]
pub(crate) struct SetItem {
    pub columns: Vec<Vec<String>>,
    pub values: SetValues,
}

#[derive(Clone, Debug)]
pub(crate) enum SetValues {
    List(Vec<Expr>),
    Query(Box<Query>),
}

#[derive(Clone, Debug)]
pub(crate) struct MergeClause {
    pub case: MergeCase,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MergeCase {
    Matched,
    /// `NOT MATCHED [BY TARGET]`.
    SourceOnly,
    /// `NOT MATCHED BY SOURCE`.
    TargetOnly,
}

#[derive(Clone, Debug)]
pub(crate) enum MergeAction {
    Nothing,
    Delete,
    Update(Vec<SetItem>),
    Insert {
        columns: Vec<Vec<String>>,
        values: Vec<Expr>,
    },
    /// `UPDATE SET *` or `INSERT *`.
    Star,
}

impl Tokens<'_> {
    /// Whether such a statement comes next.
    pub(super) fn sees_change(&self) -> bool {
        use Keyword::{DELETE, INSERT, MERGE, UPDATE};
        let verb = if self.sees("WITH") { self.keyword_after_with() } else { keyword(self.peek()) };
        matches!(verb, INSERT | UPDATE | DELETE | MERGE) || self.sees("TRUNCATE")
    }

    fn keyword_after_with(&self) -> Keyword {
        let token = |index| &self.parser.token_at(index).token;
        let mut depth = 0;
        for index in self.parser.index().. {
            match token(index) {
                Token::EOF => break,
                Token::LParen => depth += 1,
                Token::RParen => {
                    depth -= 1;
                    let next = token(index + 1);
                    if depth == 0 && *next != Token::Comma && keyword(next) != Keyword::AS {
                        return keyword(next);
                    }
                }
                _ => {}
            }
        }
        Keyword::NoKeyword
    }

    pub(super) fn change(&mut self) -> Result<Change> {
        if self.take("TRUNCATE") { self.truncate() } else { Ok(Change::Rows(self.row_change()?, None)) }
    }

    pub(super) fn row_change(&mut self) -> Result<Box<RowChange>> {
        let with = self.clause("WITH", Self::with_queries)?;
        let first = keyword(&self.parser.next_token().token);
        let overwrites = first == Keyword::INSERT && self.take("OVERWRITE");
        match first {
            Keyword::DELETE => self.expect("FROM")?,
            Keyword::INSERT | Keyword::MERGE if !overwrites => self.expect("INTO")?,
            _ => {}
        }
        // No table inherits from another, so ONLY changes nothing.
        self.take(if first == Keyword::INSERT { "TABLE" } else { "ONLY" });
        let table = self.name()?;
        let is_bare_alias = first != Keyword::INSERT
            && matches!(self.peek(), Token::Word(_))
            && !["SET", "USING", "WHERE", "RETURNING"].iter().any(|word| self.sees(word));
        let alias = if self.take("AS") || is_bare_alias { Some(self.identifier()?) } else { None };
        let verb = match first {
            Keyword::INSERT => ChangeVerb::Insert(self.insert_rows(overwrites)?),
            Keyword::UPDATE => {
                self.expect("SET")?;
                ChangeVerb::Update { set: self.set_items()?, from: self.tables_after("FROM")?, filter: self.filter()? }
            }
            Keyword::DELETE => ChangeVerb::Delete { using: self.tables_after("USING")?, filter: self.filter()? },
            _ => self.merge()?,
        };
        let returning = self.clause("RETURNING", |tokens| {
            tokens.refuse("RETURNING", &["WITH"])?;
            tokens.separated(Token::Comma, |tokens| Ok(tokens.parser.parse_select_item()?))
        })?;
        Ok(Box::new(RowChange { with, table, alias, verb, returning: returning.unwrap_or_default() }))
    }

    /// What follows these words, if they come next.
    fn clause<T>(&mut self, words: &str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.take(words).then(|| parse(self)).transpose()
    }

    fn operand(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    fn filter(&mut self) -> Result<Option<Expr>> {
        self.refuse("", &["WHERE CURRENT OF"])?;
        self.clause("WHERE", Self::operand)
    }

    fn tables_after(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        let item = |tokens: &mut Self| Ok(tokens.parser.parse_table_and_joins()?);
        Ok(self.clause(word, |tokens| tokens.separated(Token::Comma, item))?.unwrap_or_default())
    }

    fn with_queries(&mut self) -> Result<With> {
        let recursive = self.take("RECURSIVE");
        let cte_tables = self.separated(Token::Comma, |tokens| Ok(tokens.parser.parse_cte()?))?;
        Ok(With { with_token: AttachedToken::empty(), recursive, cte_tables })
    }

    fn truncate(&mut self) -> Result<Change> {
        self.take("TABLE");
        let tables = self.separated(Token::Comma, |tokens| {
            tokens.take("ONLY");
            tokens.name()
        })?;
        let partition = if tables.len() == 1 { self.chosen_partitions()? } else { Vec::new() };
        if let Some((column, _)) = partition.iter().find(|(_, value)| value.is_none()) {
            return Err(SqlState::SYNTAX_ERROR.error(format!("partition column \"{column}\" needs a value")));
        }
        // There are no sequences to restart, and no foreign keys to follow.
        self.take_any(&["RESTART IDENTITY", "CONTINUE IDENTITY"]);
        self.take_any(&["CASCADE", "RESTRICT"]);
        Ok(Change::Truncate { tables, partition })
    }

    fn chosen_partitions(&mut self) -> Result<PartitionSpec> {
        let item = |tokens: &mut Self| {
            Ok((tokens.identifier()?, tokens.take_token(Token::Eq).then(|| tokens.operand()).transpose()?))
        };
        Ok(self.clause("PARTITION", |tokens| tokens.parenthesized(item))?.unwrap_or_default())
    }

    fn insert_rows(&mut self, overwrites: bool) -> Result<InsertRows> {
        let (partition, columns) = (self.chosen_partitions()?, self.column_names()?);
        self.refuse("INSERT ...", &["OVERRIDING", "BY NAME", "IF NOT EXISTS", "REPLACE WHERE"])?;
        let source = if columns.is_empty() && self.take("DEFAULT VALUES") { None } else { Some(self.query()?) };
        if overwrites {
            self.refuse("INSERT OVERWRITE ...", &["ON CONFLICT"])?;
        }
        let on_conflict = self.clause("ON CONFLICT", Self::on_conflict)?.map(Box::new);
        Ok(InsertRows { overwrites, partition, columns, source, on_conflict })
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let target = if self.take("ON CONSTRAINT") {
            ConflictTarget::Constraint(self.identifier()?)
        } else if *self.peek() == Token::LParen {
            let columns = self.parenthesized(Self::operand)?;
            ConflictTarget::Columns { columns, predicate: self.filter()?.map(Box::new) }
        } else {
            ConflictTarget::Any
        };
        if self.take("DO NOTHING") {
            return Ok(OnConflict { target, set: None, filter: None });
        }
        self.expect("DO UPDATE SET")?;
        if matches!(target, ConflictTarget::Any) {
            let fault = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(SqlState::SYNTAX_ERROR.error(fault).with_hint("For example, ON CONFLICT (column_name)."));
        }
        Ok(OnConflict { target, set: Some(self.set_items()?), filter: self.filter()? })
    }

    fn set_items(&mut self) -> Result<Vec<SetItem>> {
        self.separated(Token::Comma, |tokens| {
            let is_row = *tokens.peek() == Token::LParen;
            let columns = if is_row { tokens.parenthesized(Self::dotted)? } else { vec![tokens.dotted()?] };
            if *tokens.peek() == Token::LBracket {
                return Err(Error::unsupported("assigning to an element of an array"));
            }
            tokens.expect_token(Token::Eq)?;
            let values = if !is_row {
                SetValues::List(vec![tokens.operand()?])
            } else if tokens.take("ROW") || tokens.opens_row() {
                SetValues::List(tokens.parenthesized(Self::operand)?)
            } else {
                tokens.expect_token(Token::LParen)?;
                let query = tokens.query()?;
                tokens.expect_token(Token::RParen)?;
                SetValues::Query(query)
            };
            Ok(SetItem { columns, values })
        })
    }

    /// A row's first value may itself be a query in parentheses.
    fn opens_row(&self) -> bool {
        opens_list(&self.parser, 0) || self.parser.peek_nth_token_ref(1).token == Token::LParen
    }

    fn merge(&mut self) -> Result<ChangeVerb> {
        self.expect("USING")?;
        let source = Box::new(self.parser.parse_table_and_joins()?);
        self.expect("ON")?;
        let (on, mut clauses) = (self.operand()?, Vec::<MergeClause>::new());
        while clauses.is_empty() || self.sees("WHEN") {
            let clause = self.merge_clause()?;
            if clauses.iter().any(|earlier| earlier.case == clause.case && earlier.condition.is_none()) {
                let fault = "unreachable WHEN clause specified after unconditional WHEN clause";
                return Err(SqlState::SYNTAX_ERROR.error(fault));
            }
            clauses.push(clause);
        }
        Ok(ChangeVerb::Merge { source, on, clauses })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        self.expect("WHEN")?;
        let case = if self.take("NOT MATCHED BY SOURCE") {
            MergeCase::TargetOnly
        } else if self.take_any(&["NOT MATCHED BY TARGET", "NOT MATCHED"]) {
            MergeCase::SourceOnly
        } else {
            self.expect("MATCHED").map(|()| MergeCase::Matched)?
        };
        let condition = self.clause("AND", Self::operand)?;
        self.expect("THEN")?;
        let action = if self.take("DO NOTHING") {
            MergeAction::Nothing
        } else if case == MergeCase::SourceOnly {
            self.merge_insert()?
        } else if self.take("DELETE") {
            MergeAction::Delete
        } else {
            self.expect("UPDATE SET")?;
            let is_star = case == MergeCase::Matched && self.take_token(Token::Mul);
            if is_star { MergeAction::Star } else { MergeAction::Update(self.set_items()?) }
        };
        Ok(MergeClause { case, condition, action })
    }

    fn merge_insert(&mut self) -> Result<MergeAction> {
        self.expect("INSERT")?;
        if self.take_token(Token::Mul) {
            return Ok(MergeAction::Star);
        } else if self.take("DEFAULT VALUES") {
            return Ok(MergeAction::Insert { columns: Vec::new(), values: Vec::new() });
        }
        let columns = if *self.peek() == Token::LParen { self.parenthesized(Self::dotted)? } else { Vec::new() };
        self.refuse("INSERT ...", &["OVERRIDING"])?;
        self.expect("VALUES")?;
        Ok(MergeAction::Insert { columns, values: self.parenthesized(Self::operand)? })
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}
