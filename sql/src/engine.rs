//! What all sessions share: the catalog, the memory budget and the cached plans.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;
use lakewire_catalog::{Catalog, Credential, Transaction};
use lakewire_table::Storage;
use quick_cache::sync::Cache;
use tokio::runtime::Handle;

use crate::dialect::TOKEN_BYTES;
use crate::memory::state_within;
use crate::plan::{Plan, PlanKey};
use crate::session::{Environment, Session, Settings};
use crate::{Result, SqlState, postgres};

const CACHED_PLANS: usize = 1024;
const CACHED_ENVIRONMENTS: usize = 64;

pub struct EngineOptions {
    pub warehouse: PathBuf,
    pub database: String,
    /// In bytes. Half is for caches, a quarter for sorts, joins and aggregates, and an eighth for rows being
    /// written. The rest is for the row groups that are being decoded or encoded.
    pub memory: usize,
}

pub struct Engine {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) compute: Handle,
    pub(crate) plans: Cache<PlanKey, Arc<Plan>>,
    /// The most that a client may send at once.
    pub(crate) max_tokens: usize,
    database: String,
    /// What each environment's state is made from.
    base_state: SessionState,
    environments: Cache<Settings, Arc<Environment>>,
}

impl Engine {
    /// Makes the warehouse if there is none. `compute` runs the parallel parts of queries.
    pub fn open(options: EngineOptions, compute: Handle) -> Result<Arc<Self>> {
        let EngineOptions { warehouse, database, memory } = options;
        let warehouse =
            warehouse.to_str().ok_or_else(|| SqlState::IO_ERROR.error("the warehouse's path is not UTF-8"))?;
        let catalog = Catalog::open(Arc::new(Storage::local(memory / 2, memory / 8)), warehouse)?;

        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        postgres::configure(options);
        // A plan with such filters cannot run twice, and our scan would not use them.
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        // Or a search's ten rows would be dealt out to every core.
        options.execution.use_row_number_estimates_to_optimize_partitioning = true;
        let base_state = postgres::install(state_within(memory / 4, config)?).build();

        let (plans, environments) = (Cache::new(CACHED_PLANS), Cache::new(CACHED_ENVIRONMENTS));
        let max_tokens = memory / TOKEN_BYTES;
        Ok(Arc::new(Self { catalog: catalog.into(), compute, plans, max_tokens, database, base_state, environments }))
    }

    /// `None` if there is no such role, or it has no password yet.
    pub fn credential(&self, role: &str) -> Result<Option<Credential>> {
        Ok(self.catalog.names()?.roles.get(role).and_then(|role| role.credential.clone()))
    }

    pub fn set_credential(&self, role: &str, credential: Credential) -> Result<()> {
        if !self.catalog.names()?.roles.contains_key(role) {
            return Err(SqlState::UNDEFINED_OBJECT.error(format!("role \"{role}\" does not exist")));
        }
        let (mut transaction, role) = (Transaction::new(self.catalog.clone(), Default::default()), role.to_owned());
        transaction.change_names(move |names| {
            names.roles.entry(role.clone()).and_modify(|role| role.credential = Some(credential.clone()));
            Ok(())
        })?;
        Ok(transaction.commit()?)
    }

    /// For a role that has logged in. `startup` holds the settings of its startup message.
    pub fn connect(self: &Arc<Self>, role: &str, database: &str, startup: &[(String, String)]) -> Result<Session> {
        if database != self.database {
            let refusal = SqlState::INVALID_CATALOG_NAME.error(format!("database \"{database}\" does not exist"));
            return Err(refusal.with_hint(format!("This server's one database is \"{}\".", self.database)));
        }
        let is_superuser = self.catalog.names()?.roles.get(role).is_some_and(|role| role.is_superuser);
        let mut settings = Settings::new(database, role, is_superuser);
        for (name, value) in startup {
            settings.set(name, value)?;
        }
        Ok(Session::new(self.clone(), self.environment(settings)?))
    }

    /// Sessions with equal settings share one, and with it their plans.
    pub(crate) fn environment(&self, settings: Settings) -> Result<Arc<Environment>> {
        let new = || Environment::new(&self.base_state, &self.catalog, settings.clone()).map(Arc::new);
        self.environments.get_or_insert_with(&settings, new)
    }
}
