use std::time::Duration;

use crate::support::{Reply, Server};

const CANCELED: &str = "ERROR 57014 canceling statement due to user request; ready I";

#[tokio::test]
async fn a_running_query_is_cancelled() {
    let server = Server::start();
    let pairs = "SELECT count(*) FROM generate_series(1, 1000000) a, generate_series(1, 1000000) b";
    cancel(&server, "SELECT max(n % 7) FROM generate_series(1, 1000000000000) AS numbers(n)").await;
    cancel(&server, &format!("{pairs} WHERE a + b < 0")).await;
    cancel(&server, &format!("{pairs} WHERE a % 2 = b % 2 AND a + b < 0")).await;
    cancel(&server, &pairs.replace("count(*)", "max(a + b)")).await;
}

async fn cancel(server: &Server, sql: &str) {
    let client = server.connect().await;
    let endless = client.simple_query(sql);
    // A request that overtakes the query is ignored, so it is repeated.
    let cancel = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            client.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
        }
    };
    let error = tokio::select! {
        result = endless => result.unwrap_err(),
        _ = tokio::time::timeout(Duration::from_secs(15), cancel) => panic!("{sql} goes on"),
    };
    assert_eq!(error.code().unwrap().code(), "57014");
}

#[test]
fn an_endless_result_streams_until_it_is_cancelled() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.parse("", "SELECT * FROM generate_series(1, 1000000000000)", &[]).bind("", "", &[], &[]).execute("", 0).sync();
    while !matches!(wire.receive(), Reply::Row(_)) {}
    wire.cancel(0);
    assert!(wire.transcript().ends_with(CANCELED));
    assert_eq!(wire.rows("SELECT 1"), ["1"]);
}

#[test]
fn a_waiting_copy_is_cancelled_only_with_the_secret() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int)");
    wire.cancel(0);

    assert_eq!(wire.query("COPY t FROM STDIN").send('d', b"1\n").receive().to_string(), "copy in");
    wire.cancel(1);
    assert_eq!(wire.send('c', &[]).transcript(), "COPY 1; ready I");

    assert_eq!(wire.query("COPY t FROM STDIN").send('d', b"2\n").receive().to_string(), "copy in");
    wire.cancel(0);
    assert_eq!(wire.transcript(), CANCELED);
    assert_eq!(wire.send('c', &[]).rows("SELECT id FROM t"), ["1"]);
}
