//! Who may log in, and where the first password comes from. Only salted hashes are kept.

use std::sync::{Arc, OnceLock};

use lakewire_sql::{Credential, Engine, Result};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, gen_salted_password};
use rand::distr::{Alphanumeric, SampleString};

pub const FIRST_USER: &str = "postgres";

const SALT_BYTES: usize = 16;

/// Where the first user's password came from at this start.
pub enum Password {
    Given,
    /// Nothing else knows it, so it must be shown.
    Made(String),
    Stored,
}

pub struct Logins {
    engine: Arc<Engine>,
    /// A second name for the first user, with a password that is never stored.
    alias: OnceLock<(&'static str, Credential)>,
    decoy_key: [u8; 32],
}

impl Logins {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, alias: OnceLock::new(), decoy_key: rand::random() }
    }

    /// A given password replaces the stored one. With neither, one is made.
    pub fn settle_password(&self, given: Option<&str>) -> Result<Password> {
        let store = |password: &str| self.engine.set_credential(FIRST_USER, credential(password));
        match given {
            Some(password) => store(password).map(|()| Password::Given),
            None if self.engine.credential(FIRST_USER)?.is_some() => Ok(Password::Stored),
            None => {
                let password = random_password();
                store(&password).map(|()| Password::Made(password))
            }
        }
    }

    /// Lets `name` log in as the first user until this process ends, and gives its password. To be called once.
    pub fn add_alias(&self, name: &'static str) -> String {
        let password = random_password();
        assert!(self.alias.set((name, credential(&password))).is_ok(), "there is only one alias");
        password
    }

    /// The role that `user` would act as, and what it must prove. An unknown user gets a credential that no password
    /// matches, with a salt that is the same each time, so that it cannot be told from a known one.
    pub fn look_up(&self, user: &str) -> Result<(String, Credential)> {
        if let Some((_, credential)) = self.alias.get().filter(|(name, _)| *name == user) {
            return Ok((FIRST_USER.into(), credential.clone()));
        }
        let decoy = || Credential {
            salt: hash(user, &self.decoy_key, 1)[..SALT_BYTES].into(),
            salted_password: rand::random::<[u8; 32]>().into(),
        };
        Ok((user.into(), self.engine.credential(user)?.unwrap_or_else(decoy)))
    }
}

/// About 119 bits, in characters that need no quoting in a URL or a shell.
fn random_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 20)
}

fn credential(password: &str) -> Credential {
    let salt = rand::random::<[u8; SALT_BYTES]>();
    Credential { salted_password: hash(password, &salt, SCRAM_ITERATIONS), salt: salt.into() }
}

fn hash(password: &str, salt: &[u8], iterations: usize) -> Vec<u8> {
    gen_salted_password(password, salt, iterations).expect("the iteration count is within pgwire's limits")
}
