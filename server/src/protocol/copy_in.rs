//! The exchange of `COPY FROM STDIN`. It is the same after a simple query and after an Execute.

use lakewire_sql::{CopyFormat, CopyIn, SqlState};
use pgwire::messages::copy::CopyInResponse;

use super::connection::Connection;
use super::{Failure, Step, tag, violation};
use crate::encoding::{Format, Reader};

impl Connection<'_> {
    /// Gives the command tag. On an error `copy` is dropped, which stores nothing.
    pub(super) async fn copy_in(&mut self, mut copy: CopyIn) -> Step<String> {
        let format = if matches!(copy.format(), CopyFormat::Binary) { Format::Binary } else { Format::Text };
        let width = copy.columns().len();
        self.socket.send(CopyInResponse::new(format as i8, width as i16, vec![format as i16; width]))?;

        let mut reader = crate::copy::reader(copy.table(), copy.columns(), copy.format(), self.session.time_zone());
        let interrupt = &self.backend.interrupt;
        loop {
            let frame = tokio::select! {
                biased;
                frame = self.socket.receive() => frame?,
                error = interrupt.raised() => return Err(error.into()),
            };
            match frame.tag {
                tag::COPY_DATA => {
                    interrupt.check()?;
                    reader.read(&frame.body, &mut |batch| copy.write(batch))?;
                }
                tag::COPY_DONE => {
                    interrupt.check()?;
                    reader.finish(&mut |batch| copy.write(batch))?;
                    return Ok(self.session.finish_copy(copy)?);
                }
                tag::COPY_FAIL => {
                    let reason = Reader::of_message(&frame.body).string()?;
                    return Err(SqlState::QUERY_CANCELED.error(format!("COPY from stdin failed: {reason}")).into());
                }
                // A client sends these after an Execute without knowing that it began a COPY.
                tag::FLUSH | tag::SYNC => {}
                tag::TERMINATE => return Err(Failure::Closed),
                other => {
                    let message = format!("unexpected message type 0x{other:02X} during COPY from stdin");
                    return Err(Failure::Fatal(violation(message)));
                }
            }
        }
    }
}
