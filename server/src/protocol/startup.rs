//! From the first byte to a session: encryption requests, cancel requests, the startup message and SCRAM.

use std::time::Duration;

use bytes::BytesMut;
use lakewire_sql::{Error, Result, Session, SqlState};
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{ScramSecret, ScramServerAuth};
use pgwire::error::PgWireError;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion};

use super::socket::Socket;
use super::{Failure, Service, Step, tag, violation};
use crate::encoding::Reader;

const VERSION_3_0: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// PostgreSQL's `authentication_timeout`. Without it a silent client would hold a thread for ever.
const LOGIN_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Startup {
    user: String,
    database: String,
    settings: Vec<(String, String)>,
}

pub async fn log_in(service: &Service, socket: &mut Socket) -> Step<Session> {
    let handshake = async {
        let startup = receive_startup(service, socket).await?;
        let role = authenticate(service, socket, &startup.user).await?;
        Step::Ok((startup, role))
    };
    let (startup, role) = tokio::time::timeout(LOGIN_TIME, handshake).await.map_err(|_| Failure::Closed)??;
    socket.is_authenticated = true;
    let database = if startup.database.is_empty() { &startup.user } else { &startup.database };
    Ok(service.engine.connect(&role, database, &startup.settings)?)
}

async fn receive_startup(service: &Service, socket: &mut Socket) -> Step<Startup> {
    loop {
        let body = socket.receive_untagged().await?;
        let mut message = Reader::of_message(&body);
        match message.u32()? {
            SSL_REQUEST | GSS_REQUEST => socket.decline_encryption(),
            CANCEL_REQUEST => {
                service.backends.cancel(message.i32()?, message.i32()?);
                return Err(Failure::Closed);
            }
            version if version >> 16 == 3 => {
                let (startup, extensions) = read_parameters(message)?;
                if version != VERSION_3_0 || !extensions.is_empty() {
                    socket.send(NegotiateProtocolVersion::new(VERSION_3_0 as i32, extensions))?;
                }
                return Ok(startup);
            }
            version => {
                let (major, minor) = (version >> 16, version & 0xffff);
                return Err(Error::unsupported(format_args!("frontend protocol {major}.{minor}")).into());
            }
        }
    }
}

/// Also gives the protocol extensions that the client asks for.
fn read_parameters(mut message: Reader) -> Result<(Startup, Vec<String>)> {
    let (mut startup, mut extensions) = (Startup::default(), Vec::new());
    loop {
        let name = message.string()?;
        if name.is_empty() {
            break;
        }
        let value = message.string()?;
        match name {
            "user" => startup.user = value.into(),
            "database" => startup.database = value.into(),
            // First, because a parameter of the same name wins.
            "options" => drop(startup.settings.splice(..0, split_options(value)?)),
            _ if name.starts_with("_pq_.") => extensions.push(name.into()),
            _ => startup.settings.push((name.into(), value.into())),
        }
    }
    message.end()?;
    if startup.user.is_empty() {
        let message = "no PostgreSQL user name specified in startup packet";
        return Err(SqlState::INVALID_AUTHORIZATION_SPECIFICATION.error(message));
    }
    Ok((startup, extensions))
}

/// `-c name=value` and `--name=value`, between blanks that a backslash can escape.
fn split_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        let word = words.last_mut().expect("there is always a word");
        match character {
            '\\' => word.extend(characters.next()),
            blank if blank.is_ascii_whitespace() => words.push(String::new()),
            other => word.push(other),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = if word == "-c" { words.next() } else { word.strip_prefix("-c").or(word.strip_prefix("--")) };
        let (name, value) = setting.and_then(|setting| setting.split_once('=')).ok_or_else(|| {
            SqlState::SYNTAX_ERROR.error(format!("invalid command-line argument for server process: {word}"))
        })?;
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

/// Gives the role that the user has proved to be.
async fn authenticate(service: &Service, socket: &mut Socket, user: &str) -> Step<String> {
    let (role, credential) = service.logins.look_up(user)?;
    let secret = ScramSecret::SaltedPassword { salt: credential.salt, salted_password: credential.salted_password };
    let refusal = |error| match error {
        PgWireError::InvalidPassword(_) => {
            SqlState::INVALID_PASSWORD.error(format!("password authentication failed for user \"{user}\""))
        }
        other => violation(other.to_string()),
    };

    socket.send(Authentication::SASL(vec![SCRAM_SHA_256_METHOD.into()]))?;
    let body = receive_password(socket).await?;
    let mut first = Reader::of_message(&body);
    if first.string()? != SCRAM_SHA_256_METHOD {
        return Err(violation("client selected an invalid SASL authentication mechanism").into());
    }
    let exchange = ScramServerAuth::new().on_client_first_message_with_secret(first.value()?.unwrap_or(&[]), secret);
    let (challenge, exchange) = exchange.map_err(refusal)?;

    socket.send(Authentication::SASLContinue(challenge.into()))?;
    let signature = exchange.on_client_final_message(&receive_password(socket).await?).map_err(refusal)?;
    socket.send(Authentication::SASLFinal(signature.into()))?;
    socket.send(Authentication::Ok)?;
    Ok(role)
}

async fn receive_password(socket: &mut Socket) -> Step<BytesMut> {
    let frame = socket.receive().await?;
    match frame.tag {
        tag::PASSWORD => Ok(frame.body),
        tag::TERMINATE => Err(Failure::Closed),
        other => Err(violation(format!("expected SASL response, got message type {other}")).into()),
    }
}
