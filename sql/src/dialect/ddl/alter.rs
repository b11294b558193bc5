//! ALTER.

use datafusion::sql::sqlparser::ast::{DataType, Expr};
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::RelationKind;

use super::{Ddl, WrittenColumn, WrittenIndex};
use crate::dialect::Name;
use crate::dialect::tokens::Tokens;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct AlterTable {
    pub name: Name,
    pub if_exists: bool,
    pub actions: Vec<AlterAction>,
}

#[derive(Clone, Debug)]
pub(crate) enum AlterAction {
    AddColumn { column: WrittenColumn, keys: Vec<WrittenIndex>, if_not_exists: bool },
    DropColumn { column: String, if_exists: bool, cascade: bool },
    RenameColumn { column: String, to: String },
    SetType { column: String, data_type: DataType, using: Option<Box<Expr>> },
    SetDefault { column: String, default: Option<String> },
    SetNullable { column: String, nullable: bool },
    AddKey(WrittenIndex),
    DropConstraint { name: String, if_exists: bool },
    RenameConstraint { name: String, to: String },
    SetProperties(Vec<(String, String)>),
    UnsetProperties { keys: Vec<String>, if_exists: bool },
    DropPartition(Vec<(String, Expr)>),
}

impl Tokens<'_> {
    pub fn alter(&mut self) -> Result<Ddl> {
        let kinds = [("TABLE", Some(RelationKind::Table)), ("VIEW", Some(RelationKind::View)), ("INDEX", None)];
        let Some((object, kind)) = kinds.into_iter().find(|(word, _)| self.take(word)) else {
            return Err(self.unknown_object("ALTER"));
        };
        let if_exists = self.take("IF EXISTS");
        self.take("ONLY");
        let name = self.name()?;
        if self.take("RENAME TO") {
            return Ok(Ddl::Rename { kind, name, if_exists, to: self.name()? });
        } else if kind != Some(RelationKind::Table) {
            return Err(self.unknown_action(&format!("ALTER {object} ...")));
        }
        let actions = self.separated(Token::Comma, Self::actions)?.concat();
        Ok(Ddl::AlterTable(AlterTable { name, if_exists, actions }))
    }

    fn unknown_action(&self, context: &str) -> Error {
        const VERBS: &str = "ADD ALTER AS ATTACH CHANGE CLUSTER COMMENT DEPENDS DETACH DISABLE DROP ENABLE FORCE \
            INHERIT NO OF OWNER PARTITION RECOVER RENAME REPLACE REPLICA RESET RESTART SET UNSET VALIDATE";
        match VERBS.split_whitespace().find(|verb| self.sees(verb)) {
            Some(verb) => Error::unsupported(format!("{context} {verb} {}", self.word_at(1).to_uppercase()).trim_end()),
            None => self.unexpected(),
        }
    }

    /// Spark's lists of columns and of partitions give several.
    fn actions(&mut self) -> Result<Vec<AlterAction>> {
        self.refuse("ALTER TABLE ...", &["ADD PARTITION", "ADD IF NOT EXISTS PARTITION"])?;
        if self.take("ADD") {
            return match self.table_key()? {
                Some(key) => Ok(vec![AlterAction::AddKey(key)]),
                None => self.each_column("IF NOT EXISTS", |tokens, if_not_exists| {
                    let mut keys = Vec::new();
                    Ok(AlterAction::AddColumn { column: tokens.column(&mut keys)?, keys, if_not_exists })
                }),
            };
        }
        // As in Hudi, a partition that does not exist is no error.
        if self.take_any(&["DROP PARTITION", "DROP IF EXISTS PARTITION"]) {
            let mut partitions = vec![self.dropped_partition()?];
            while *self.peek() == Token::Comma && self.word_at(1).eq_ignore_ascii_case("PARTITION") {
                self.take_token(Token::Comma);
                self.take("PARTITION");
                partitions.push(self.dropped_partition()?);
            }
            return self.refuse("DROP ...", &["PURGE"]).map(|()| partitions);
        }
        let action = if self.take("DROP CONSTRAINT") {
            let (if_exists, name) = (self.take("IF EXISTS"), self.identifier()?);
            // Nothing can depend on a key.
            self.cascade();
            AlterAction::DropConstraint { name, if_exists }
        } else if self.take("DROP") {
            return self.each_column("IF EXISTS", |tokens, if_exists| {
                Ok(AlterAction::DropColumn { column: tokens.identifier()?, if_exists, cascade: tokens.cascade() })
            });
        } else if self.take("RENAME CONSTRAINT") {
            AlterAction::RenameConstraint { name: self.identifier()?, to: self.new_name()? }
        } else if self.take_any(&["RENAME COLUMN", "RENAME"]) {
            AlterAction::RenameColumn { column: self.identifier()?, to: self.new_name()? }
        } else if !self.sees("ALTER CONSTRAINT") && self.take_any(&["ALTER COLUMN", "ALTER"]) {
            self.column_action()?
        } else if self.take("SET TBLPROPERTIES") {
            AlterAction::SetProperties(self.parenthesized(Self::property)?)
        } else if self.take("UNSET TBLPROPERTIES") {
            let if_exists = self.take("IF EXISTS");
            AlterAction::UnsetProperties { keys: self.parenthesized(Self::property_key)?, if_exists }
        } else {
            return Err(self.unknown_action("ALTER TABLE ..."));
        };
        Ok(vec![action])
    }

    /// `[COLUMN | COLUMNS] [excuse]`, and then one column or a list in parentheses.
    fn each_column(
        &mut self,
        excuse: &str,
        action: fn(&mut Self, bool) -> Result<AlterAction>,
    ) -> Result<Vec<AlterAction>> {
        self.take_any(&["COLUMN", "COLUMNS"]);
        let is_excused = self.take(excuse);
        match *self.peek() == Token::LParen {
            true => self.parenthesized(|tokens| action(tokens, is_excused)),
            false => Ok(vec![action(self, is_excused)?]),
        }
    }

    fn new_name(&mut self) -> Result<String> {
        self.expect("TO")?;
        self.identifier()
    }

    fn column_action(&mut self) -> Result<AlterAction> {
        let column = self.identifier()?;
        Ok(if self.take_any(&["TYPE", "SET DATA TYPE"]) {
            let data_type = self.column_type()?;
            self.refuse("a column's", &["COLLATE"])?;
            let using = self.take("USING").then(|| self.parser.parse_expr()).transpose()?.map(Box::new);
            AlterAction::SetType { column, data_type, using }
        } else if self.take("SET DEFAULT") {
            AlterAction::SetDefault { column, default: Some(self.default_text()?) }
        } else if self.take("DROP DEFAULT") {
            AlterAction::SetDefault { column, default: None }
        } else if self.take("SET NOT NULL") {
            AlterAction::SetNullable { column, nullable: false }
        } else if self.take("DROP NOT NULL") {
            AlterAction::SetNullable { column, nullable: true }
        } else {
            return Err(self.unknown_action("ALTER COLUMN ..."));
        })
    }

    fn dropped_partition(&mut self) -> Result<AlterAction> {
        let value = |tokens: &mut Self| {
            let column = tokens.identifier()?;
            tokens.expect_token(Token::Eq)?;
            Ok((column, tokens.parser.parse_expr()?))
        };
        self.parenthesized(value).map(AlterAction::DropPartition)
    }
}
