use crate::support::{PASSWORD, Reply, Server, Wire};

fn refusal(server: &Server, parameters: &[(&str, &str)], password: &str) -> String {
    Wire::log_in(server.address(), parameters, password).err().expect("the login is refused")
}

fn untagged(code: u32, rest: &[u8]) -> Vec<u8> {
    [&(8 + rest.len() as u32).to_be_bytes(), &code.to_be_bytes(), rest].concat()
}

#[test]
fn an_unknown_user_fails_like_a_wrong_password() {
    let server = Server::start();
    for (user, password) in [("postgres", "wrong"), ("nobody", PASSWORD), ("demo", PASSWORD)] {
        let expected = format!("28P01 password authentication failed for user \"{user}\"");
        assert_eq!(refusal(&server, &[("user", user)], password), expected);
    }
    assert!(refusal(&server, &[("database", "postgres")], PASSWORD).starts_with("28000"));
}

#[test]
fn only_the_named_database_exists() {
    let server = Server::with_flags(&["--database", "shop"]);
    assert!(refusal(&server, &[("user", "postgres")], PASSWORD).starts_with("3D000"));
    assert!(Wire::log_in(server.address(), &[("user", "postgres"), ("database", "shop")], PASSWORD).is_ok());
}

#[test]
fn startup_parameters_and_options_become_settings() {
    let server = Server::start();
    let options = r"-c application_name=two\ words --TimeZone=Europe/Paris";
    let parameters = [("user", "postgres"), ("TimeZone", "Asia/Tokyo"), ("options", options)];
    let mut wire = Wire::log_in(server.address(), &parameters, PASSWORD).unwrap();
    assert_eq!(wire.rows("SHOW application_name; SHOW TimeZone"), ["two words", "Asia/Tokyo"]);
    assert!(refusal(&server, &[("user", "postgres"), ("options", "-x")], PASSWORD).starts_with("42601"));
}

#[test]
fn encryption_and_newer_protocols_are_declined() {
    let server = Server::start();
    let mut wire = Wire::open(server.address());
    for request in [80_877_104, 80_877_103] {
        assert_eq!(wire.raw(&untagged(request, &[])).receive_byte(), Some(b'N'));
    }
    let reply = wire.raw(&untagged(3 << 16 | 2, b"user\0postgres\0_pq_.x\0on\0\0")).receive();
    assert!(matches!(reply, Reply::Other('v', body) if body == b"\0\x03\0\0\0\0\0\x01_pq_.x\0"[..]));
    wire.authenticate(PASSWORD).unwrap();

    let old = Wire::open(server.address()).raw(&untagged(2 << 16, &[])).transcript();
    assert_eq!(old, "FATAL 0A000 frontend protocol 2.0 is not supported; hung up");
}

#[test]
fn nothing_runs_before_the_password() {
    let server = Server::start();
    let mut wire = Wire::open(server.address());
    wire.raw(&untagged(3 << 16, b"user\0postgres\0\0")).receive();
    assert_eq!(wire.query("SELECT 1").transcript(), "FATAL 08P01 expected SASL response, got message type 81; hung up");

    let http = Wire::open(server.address()).raw(b"GET / HTTP/1.1\r\n\r\n").transcript();
    assert_eq!(http, "FATAL 08P01 invalid message length; hung up");
}
