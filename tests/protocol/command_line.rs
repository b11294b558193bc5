use crate::support::{PASSWORD, Server, Wire, lakewire};

/// The user and the password, if there is one, in the next `psql` line that the server prints.
fn printed_login(server: &Server) -> (String, Option<String>) {
    let output = server.output_until("psql ");
    let url = output.trim_end().rsplit_once("psql postgresql://").unwrap().1;
    let login = url.strip_suffix(&format!("@{}/postgres", server.address())).unwrap();
    login.split_once(':').map_or((login.into(), None), |(user, password)| (user.into(), Some(password.into())))
}

fn log_in(server: &Server, user: &str, password: &str) -> Option<Wire> {
    Wire::log_in(server.address(), &[("user", user), ("database", "postgres")], password).ok()
}

#[test]
fn the_first_password_is_shown_once_and_can_be_replaced() {
    let mut server = Server::launch(&["serve"], None);
    let password = printed_login(&server).1.unwrap();

    server.restart();
    assert_eq!(printed_login(&server), ("postgres".into(), None));
    assert!(log_in(&server, "postgres", &password).is_some());

    server.password = Some(PASSWORD.into());
    server.restart();
    assert_eq!(printed_login(&server), ("postgres".into(), None));
    assert!(log_in(&server, "postgres", &password).is_none());
    assert!(log_in(&server, "postgres", PASSWORD).is_some());
}

#[test]
fn a_signal_ends_connections_and_exits_cleanly() {
    for signal in ["INT", "TERM"] {
        let mut server = Server::start();
        let mut wire = server.wire();
        assert!(server.stop(signal).success());
        assert_eq!(wire.transcript(), "FATAL 57P01 terminating connection due to administrator command; hung up");
    }
}

#[test]
fn bad_settings_are_refused_before_anything_is_made() {
    let server = Server::start();
    let folder = server.warehouse().join("other");
    for (name, value, complaint) in [
        ("LAKEWIRE_MEMORY", "63MB", "at least 64MB"),
        ("LAKEWIRE_MEMORY", "512", "a number and a unit"),
        ("LAKEWIRE_WAREHOUSE", "file:///tables", "a URL is not supported"),
        ("LAKEWIRE_PASSWORD", "", "LAKEWIRE_PASSWORD is empty"),
        ("LAKEWIRE_DATABASE", "shop", "cannot listen on"),
    ] {
        let mut command = lakewire();
        command.args(["serve", "--listen", &server.address().to_string()]).env("LAKEWIRE_WAREHOUSE", &folder);
        let output = command.env(name, value).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(complaint), "{name}={value}: {said}");
        assert!(!folder.exists());
    }
}

#[test]
fn the_demo_shows_searches() {
    let output = Server::launch(&["demo"], None).output_until("Still serving");
    let searches = Vec::from_iter(output.split("FROM hudi_vector_search").skip(1));
    assert_eq!(searches.len(), 5, "{output}");
    for (search, hit) in searches.iter().zip(["Camp mug", "Vacuum bottle", "Dry bag", "Outdoor speaker", "pruned"]) {
        assert!(search.contains(hit), "{hit} is not in {search}");
    }
    assert!(output.contains("No model"));
}

#[test]
fn the_demo_runs_again_and_keeps_the_password_and_views_on_its_tables() {
    let mut server = Server::launch(&["demo"], None);
    let password = printed_login(&server).1.unwrap();
    log_in(&server, "postgres", &password)
        .unwrap()
        .rows("CREATE VIEW demo.mine AS SELECT max(id) AS n FROM demo.products");

    server.restart();
    let (user, passing_password) = printed_login(&server);
    let passing_password = passing_password.unwrap();
    let mut wire = log_in(&server, &user, &passing_password).unwrap();
    assert_eq!(wire.rows("SELECT count(*) FROM demo.products; SELECT n FROM demo.mine"), ["24", "24"]);

    server.arguments = vec!["serve".into()];
    server.restart();
    assert!(log_in(&server, "postgres", &password).is_some());
    assert!(log_in(&server, &user, &passing_password).is_none());
}
