//! All that planning depends on besides the statement and the catalog's state. Immutable: `SET` picks another.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::timezone::Tz;
use datafusion::execution::{FunctionRegistry, SessionState};
use lakewire_catalog::{Catalog, Isolation};

use super::functions::session_functions;
use super::{Settings, parse_isolation};
use crate::{Result, SqlState};

pub(crate) struct Environment {
    /// Never used again, so plans can be cached under it.
    pub id: u64,

    pub settings: Settings,
    pub search_path: Vec<String>,
    pub zone: Tz,
    /// The default for a new transaction.
    pub isolation: Isolation,
    pub is_read_only: bool,
    pub state: Arc<SessionState>,
    serial_state: OnceLock<Arc<SessionState>>,
}

impl Environment {
    pub fn new(base: &SessionState, catalog: &Arc<Catalog>, settings: Settings) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (mut state, zone) = (base.clone(), settings.zone_name());
        state.config_mut().options_mut().execution.time_zone = Some(zone.clone());
        state.mark_start_execution();
        for function in session_functions(catalog, &settings) {
            state.register_udf(Arc::new(function))?;
        }
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            search_path: settings.search_path(),
            zone: zone.parse()?,
            isolation: parse_isolation(settings.get("default_transaction_isolation")?).unwrap_or_default(),
            is_read_only: settings.get("default_transaction_read_only")? == "on",
            state: Arc::new(state),
            serial_state: OnceLock::new(),
            settings,
        })
    }

    /// Plans for one thread, which gives rows in the same order on every run.
    pub fn serial_state(&self) -> &Arc<SessionState> {
        self.serial_state.get_or_init(|| {
            let mut state = SessionState::clone(&self.state);
            state.config_mut().options_mut().execution.target_partitions = 1;
            Arc::new(state)
        })
    }

    pub fn check_may_name_paths(&self) -> Result<()> {
        match self.settings.is_superuser() {
            true => Ok(()),
            false => Err(SqlState::INSUFFICIENT_PRIVILEGE.error("only a superuser may name a path on the server")),
        }
    }
}
