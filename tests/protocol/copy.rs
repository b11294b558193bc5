use bytes::{BufMut, Bytes};
use futures::SinkExt;

use crate::support::{Server, Wire};

pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub fn binary_row<'a>(values: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    let mut row = (values.len() as u16).to_be_bytes().to_vec();
    for value in values {
        row.put_i32(value.map_or(-1, |value| value.len() as i32));
        row.put_slice(value.unwrap_or_default());
    }
    row
}

const DIMENSION: usize = 256;

/// Rows for [`with_table`], each vector filled with its `element`. Ten thousand make several batches.
fn binary_rows(count: i32, element: impl Fn(i32) -> f32) -> Vec<u8> {
    let row = |id: i32| {
        let vector = [&(DIMENSION as u16).to_be_bytes(), &[0, 0][..], &element(id).to_be_bytes().repeat(DIMENSION)];
        binary_row([Some(&id.to_be_bytes()[..]), Some(&vector.concat())].into_iter())
    };
    [BINARY_HEADER.to_vec()].into_iter().chain((1..=count).map(row)).collect::<Vec<_>>().concat()
}

fn with_table(server: &Server) -> Wire {
    let mut wire = server.wire();
    wire.rows(&format!("CREATE TABLE t (id int, v vector({DIMENSION})) USING hudi"));
    wire
}

#[tokio::test]
async fn a_driver_copies_through_the_extended_protocol() {
    let server = Server::start();
    let mut wire = with_table(&server);
    let client = server.connect().await;
    let copy = async |data: Vec<u8>| {
        let mut sink = Box::pin(client.copy_in("COPY t FROM STDIN (FORMAT binary)").await.unwrap());
        for piece in data.chunks(700_001) {
            sink.send(Bytes::copy_from_slice(piece)).await?;
        }
        sink.as_mut().finish().await
    };
    let error = copy(binary_rows(3, |_| f32::INFINITY)).await.unwrap_err();
    assert_eq!(
        error.as_db_error().unwrap().message(),
        "COPY t, line 1, column v: infinite value not allowed in vector"
    );
    assert_eq!(copy(binary_rows(10_000, |id| id as f32)).await.unwrap(), 10_000);

    assert_eq!(wire.rows("SELECT count(*), sum(id) FROM t"), ["10000|50005000"]);
    assert_eq!(wire.rows("SELECT v FROM t WHERE id = 9999"), [format!("[{}]", ["9999"; DIMENSION].join(","))]);
}

#[test]
fn data_may_be_cut_anywhere_and_later_statements_run() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.query("COPY t (id) FROM STDIN; SELECT sum(id) FROM t").send('d', &[]).send('H', &[]).sync();
    for byte in b"10\r\n\\N\r\n20" {
        wire.send('d', &[*byte]).flush();
    }
    assert_eq!(wire.send('c', &[]).transcript(), "copy in; COPY 3; columns sum; row 30; SELECT 1; ready I");
}

#[test]
fn a_failed_copy_stores_nothing() {
    let server = Server::start();
    let mut wire = with_table(&server);
    let copy = "COPY t FROM STDIN (FORMAT binary)";
    let good = binary_rows(10_000, |_| 1.0);

    wire.query(copy).send('d', &binary_rows(10_000, |id| if id == 9000 { f32::NAN } else { 1.0 })).send('c', &[]);
    assert_eq!(
        wire.transcript(),
        "copy in; ERROR 22000 COPY t, line 9000, column v: NaN not allowed in vector; ready I"
    );

    wire.query(copy).send('d', &good).send('f', b"no more\0");
    assert_eq!(wire.transcript(), "copy in; ERROR 57014 COPY from stdin failed: no more; ready I");

    wire.query(copy).send('d', &good[..good.len() - 1]).send('c', &[]);
    assert_eq!(wire.transcript(), "copy in; ERROR 22P04 COPY t, line 10000: unexpected EOF in COPY data; ready I");

    let interrupted = server.wire().query(copy).send('d', &good).query("SELECT 1").transcript();
    assert_eq!(interrupted, "copy in; FATAL 08P01 unexpected message type 0x51 during COPY from stdin; hung up");

    assert_eq!(wire.rows("SELECT count(*) FROM t"), ["0"]);
}
