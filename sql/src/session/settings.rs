//! The settings of `SET` and `SHOW`. A value that we could not honour is refused.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use lakewire_catalog::Isolation;

use super::{isolation_name, parse_isolation};
use crate::write::options::{DUPLICATE_POLICY, INSERT_OPERATION, OVERWRITE_MODE, SPARK_OVERWRITE_MODE, WriteOption};
use crate::{Error, Result, SqlState};

pub(super) const SERVER_VERSION: &str = "18.0";

enum Rule {
    ReadOnly,
    /// Anything goes: it is only shown, or cannot change an answer.
    Free,
    /// Only these spellings of the default.
    Fixed(&'static [&'static str]),
    /// Gives the value to keep.
    Checked(fn(&str) -> Option<String>),
    Write(&'static WriteOption),
}

struct Setting {
    name: &'static str,
    default: &'static str,
    rule: Rule,
    /// Whether the protocol tells the client of it.
    is_reported: bool,
}

const fn reported(name: &'static str, default: &'static str, rule: Rule) -> Setting {
    Setting { name, default, rule, is_reported: true }
}

const fn quiet(name: &'static str, default: &'static str, rule: Rule) -> Setting {
    Setting { name, default, rule, is_reported: false }
}

/// Unset at first, which leaves it to each table.
const fn for_writes(option: &'static WriteOption) -> Setting {
    quiet(option.name, "", Rule::Write(option))
}

const ON: Rule = Rule::Fixed(&["on", "true", "1"]);
const BOOLEAN: Rule = Rule::Checked(|value| match value.to_lowercase().as_str() {
    "on" | "true" | "yes" | "1" => Some("on".into()),
    "off" | "false" | "no" | "0" => Some("off".into()),
    _ => None,
});
const NO_TIMEOUT: Rule = Rule::Fixed(&["0", "0ms", "0s"]);
const ISOLATION: Rule = Rule::Checked(|name| parse_isolation(name).map(|level| isolation_name(level).into()));
/// From the most talkative to the least.
const MESSAGE_LEVELS: [&str; 9] =
    ["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

const SETTINGS: &[Setting] = &[
    reported("application_name", "", Rule::Free),
    // SQL_ASCII asks for no conversion, which gives UTF-8.
    reported(
        "client_encoding",
        "UTF8",
        Rule::Checked(|name| (is_utf8(name) || name == "SQL_ASCII").then(|| "UTF8".into())),
    ),
    reported("DateStyle", "ISO, MDY", Rule::Fixed(&["iso", "iso, mdy", "iso,mdy", "mdy"])),
    reported("default_transaction_read_only", "off", BOOLEAN),
    reported("in_hot_standby", "off", Rule::ReadOnly),
    reported("integer_datetimes", "on", Rule::ReadOnly),
    reported("IntervalStyle", "postgres", Rule::Fixed(&["postgres"])),
    reported("is_superuser", "off", Rule::ReadOnly),
    reported("search_path", "\"$user\", public", Rule::Checked(|path| split_names(path).map(|_| path.into()))),
    reported("server_encoding", "UTF8", Rule::ReadOnly),
    reported("server_version", SERVER_VERSION, Rule::ReadOnly),
    reported("session_authorization", "", Rule::ReadOnly),
    reported("standard_conforming_strings", "on", ON),
    reported("TimeZone", "UTC", Rule::Checked(|name| zone_name(name).map(|_| name.into()))),
    quiet("bytea_output", "hex", Rule::Fixed(&["hex"])),
    quiet(
        "client_min_messages",
        "notice",
        Rule::Checked(|level| Some(level.to_lowercase()).filter(|level| MESSAGE_LEVELS.contains(&level.as_str()))),
    ),
    quiet("default_transaction_isolation", "read committed", ISOLATION),
    // Each of these asks for the shortest digits that read back exactly.
    quiet("extra_float_digits", "1", Rule::Checked(|digits| matches!(digits, "1" | "2" | "3").then(|| digits.into()))),
    quiet("idle_in_transaction_session_timeout", "0", NO_TIMEOUT),
    quiet("lock_timeout", "0", NO_TIMEOUT),
    quiet("statement_timeout", "0", NO_TIMEOUT),
    quiet("max_identifier_length", "63", Rule::ReadOnly),
    quiet("server_version_num", "180000", Rule::ReadOnly),
    quiet("enable_bitmapscan", "on", Rule::Free),
    quiet("enable_indexscan", "on", Rule::Free),
    quiet("enable_seqscan", "on", Rule::Free),
    quiet("jit", "off", Rule::Free),
    for_writes(&INSERT_OPERATION),
    for_writes(&DUPLICATE_POLICY),
    for_writes(&OVERWRITE_MODE),
    for_writes(&SPARK_OVERWRITE_MODE),
];

fn known(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name))
}

pub(crate) fn is_utf8(encoding: &str) -> bool {
    let letters: String = encoding.chars().filter(char::is_ascii_alphanumeric).collect();
    letters.eq_ignore_ascii_case("utf8") || letters.eq_ignore_ascii_case("unicode")
}

/// Whether one of Hudi's or Spark's settings only tunes Spark, or asks for what we do anyway.
pub(crate) fn is_hudi_tuning(key: &str, value: &str) -> bool {
    key.starts_with("hoodie.") && key.ends_with(".parallelism")
        || key == "spark.sql.shuffle.partitions"
        || key == "hoodie.write.lock.provider" && value.ends_with(".InProcessLockProvider")
        || key == "hoodie.metadata.enable" && value.eq_ignore_ascii_case("false")
}

/// The zone as Arrow names it.
fn zone_name(name: &str) -> Option<String> {
    let seconds_east = match name.parse::<f64>() {
        Ok(hours) => Some((hours * 3600.0) as i64).filter(|_| hours.is_finite())?,
        Err(_) if ["utc", "gmt", "etc/utc", "z"].contains(&name.to_lowercase().as_str()) => 0,
        Err(_) if name.starts_with(char::is_alphabetic) && name.parse::<Tz>().is_ok() => return Some(name.into()),
        // What is left is POSIX's form, as in `UTC+05:30`, which counts westward.
        Err(_) => {
            let offset = name.trim_start_matches(char::is_alphabetic);
            let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "0"));
            let size = i64::from(hours.parse::<i8>().ok()?).abs() * 3600 + i64::from(minutes.parse::<u8>().ok()?) * 60;
            if offset.starts_with('-') { size } else { -size }
        }
    };
    let (sign, size) = (if seconds_east < 0 { '-' } else { '+' }, seconds_east.unsigned_abs());
    (size % 60 == 0 && size < 24 * 3600).then(|| format!("{sign}{:02}:{:02}", size / 3600, size / 60 % 60))
}

/// Reads `a, "B c"`.
fn split_names(list: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), list.trim());
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(opened) = rest.strip_prefix('"') {
                let (part, after) = opened.split_once('"')?;
                name.extend([part, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        } else {
            let (plain, after) = rest.split_at(rest.find([',', ' ']).unwrap_or(rest.len()));
            (name, rest) = (plain.to_ascii_lowercase(), after);
        }
        names.push(name);
        rest = rest.trim_start();
        rest = if rest.is_empty() { rest } else { rest.strip_prefix(',')?.trim_start() };
    }
    Some(names)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub database: String,
    /// By name in lower case.
    values: BTreeMap<String, String>,
}

impl Settings {
    pub fn new(database: &str, role: &str, is_superuser: bool) -> Self {
        let defaults = SETTINGS.iter().map(|setting| (setting.name, setting.default));
        let own = [("session_authorization", role), ("is_superuser", if is_superuser { "on" } else { "off" })];
        let values = defaults.chain(own).map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        Self { database: database.into(), values }
    }

    /// The name as PostgreSQL spells it.
    pub fn title(name: &str) -> &str {
        known(name).map_or(name, |setting| setting.name)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let key = name.to_lowercase();
        // A transaction has the default modes unless it was given others.
        let default = || self.values.get(&format!("default_{key}"));
        self.values.get(&key).or_else(default).map(String::as_str).ok_or_else(|| unrecognized(name))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let kept = match known(name).map(|setting| (&setting.rule, setting.default)) {
            Some((Rule::ReadOnly, _)) => {
                return Err(
                    SqlState::CANT_CHANGE_RUNTIME_PARAM.error(format!("parameter \"{name}\" cannot be changed"))
                );
            }
            Some((Rule::Free, _)) => Some(value.into()),
            Some((Rule::Fixed(spellings), default)) => {
                spellings.contains(&value.to_lowercase().as_str()).then(|| default.into())
            }
            Some((Rule::Checked(check), _)) => check(value),
            Some((Rule::Write(option), _)) => option.choice(value).map(Into::into),
            None if name.starts_with("hoodie.") || name.starts_with("spark.") => {
                is_hudi_tuning(name, value).then(|| value.into())
            }
            // PostgreSQL keeps a dotted name for the application to read back.
            None if name.contains('.') => Some(value.into()),
            None => return Err(unrecognized(name)),
        };
        let refusal = || match name.to_lowercase().as_str() {
            "timezone" | "search_path" | "client_min_messages" => {
                SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid value for parameter \"{name}\": \"{value}\""))
            }
            _ => Error::unsupported(format!("setting {name} to \"{value}\"")),
        };
        self.values.insert(name.to_lowercase(), kept.ok_or_else(refusal)?);
        Ok(())
    }

    /// As `SET name = a, b` does.
    pub fn set_list(&mut self, name: &str, items: &[String]) -> Result<()> {
        let quote = |item: &String| match split_names(item) {
            Some(names) if names == [item.as_str()] && !item.contains('$') => item.clone(),
            _ => format!("\"{}\"", item.replace('"', "\"\"")),
        };
        match name {
            "search_path" => self.set(name, &items.iter().map(quote).collect::<Vec<_>>().join(", ")),
            _ => self.set(name, &items.join(", ")),
        }
    }

    /// Records the open transaction's modes, for `SHOW`.
    pub fn show_modes(&mut self, isolation: Isolation, is_read_only: bool) {
        self.values.insert("transaction_isolation".into(), isolation_name(isolation).into());
        self.values.insert("transaction_read_only".into(), if is_read_only { "on" } else { "off" }.into());
    }

    pub fn set_default_modes(&mut self, isolation: Option<Isolation>, is_read_only: Option<bool>) -> Result<()> {
        isolation.map_or(Ok(()), |level| self.set("default_transaction_isolation", isolation_name(level)))?;
        is_read_only.map_or(Ok(()), |is_on| self.set("default_transaction_read_only", &is_on.to_string()))
    }

    pub fn reset(&mut self, name: &str, to: &Self) -> Result<()> {
        match to.get(name) {
            Ok(value) => self.set(name, value),
            Err(_) if name.contains('.') => {
                self.values.remove(name);
                Ok(())
            }
            Err(unknown) => Err(unknown),
        }
    }

    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS
            .iter()
            .filter(|setting| setting.is_reported)
            .map(|setting| (setting.name, self.known_value(setting.name)))
    }

    fn known_value(&self, name: &str) -> &str {
        self.get(name).expect("a known setting always has a value")
    }

    pub fn role(&self) -> &str {
        self.known_value("session_authorization")
    }

    pub fn is_superuser(&self) -> bool {
        self.known_value("is_superuser") == "on"
    }

    pub fn zone_name(&self) -> String {
        zone_name(self.known_value("timezone")).expect("checked when set")
    }

    pub fn search_path(&self) -> Vec<String> {
        let names = split_names(self.known_value("search_path")).expect("checked when set");
        names.into_iter().map(|name| if name == "$user" { self.role().into() } else { name }).collect()
    }

    /// Whether the client wants messages of this level.
    pub fn wants(&self, level: &str) -> bool {
        let rank = |level: &str| MESSAGE_LEVELS.iter().position(|known| *known == level);
        rank(level) >= rank(self.known_value("client_min_messages"))
    }
}

fn unrecognized(name: &str) -> Error {
    SqlState::UNDEFINED_OBJECT.error(format!("unrecognized configuration parameter \"{name}\""))
}
