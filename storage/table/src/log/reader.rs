//! Finds the blocks of a slice's log files by their headers, and decides which of them count.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block::{Block, Kind, Place};
use super::seal::Seal;
use super::{FORMAT_VERSION, MAGIC, block_type, header};
use crate::store::Object;
use crate::timeline::InstantTime;
use crate::{Error, Result, Store};

/// A read is at least this long, and so takes in a small file whole.
const WINDOW: u64 = 16 * 1024;
/// The bytes of small files that are kept until their blocks are opened.
const MAX_KEPT: u64 = 8 << 20;

pub(crate) struct Logs {
    /// Those that count, in order, each with its file's place among the paths.
    pub blocks: Vec<(usize, Block)>,
    /// No block was cancelled or uncommitted, so a later snapshot finds the same in files that are never appended to.
    pub is_settled: bool,
}

enum Found {
    Block(Block),
    Rollback(InstantTime),
    /// Change images, or a summary by log compaction of blocks that are still there.
    Redundant,
    /// An error, unless the commit that wrote it does not count.
    Unreadable(Option<InstantTime>, Error),
}

/// With `shared`, as in table version 6, commits append to one file, and one that fails may leave half a block there.
pub(crate) fn read_blocks<'a>(
    store: &dyn Store,
    paths: impl Iterator<Item = &'a Arc<str>>,
    shared: bool,
    is_committed: impl Fn(InstantTime) -> bool,
) -> Result<Logs> {
    let (mut found, mut is_settled, mut kept) = (Vec::new(), !shared, 0);
    for (log, path) in paths.enumerate() {
        let object = store.open(path)?;
        let mut file = LogReader { path, size: object.size()?, object, window: (0, Bytes::new()), keep: false };
        kept += file.size.min(WINDOW);
        file.keep = file.size <= WINDOW && kept <= MAX_KEPT;
        for next in file.read_all(store, shared)? {
            match next {
                Found::Redundant => {}
                Found::Rollback(target) => {
                    is_settled = false;
                    found.pop_if(|(_, last)| matches!(last, Found::Unreadable(None, _)));
                    found.retain(|(_, earlier): &(_, Found)| earlier.instant() != Some(target));
                }
                _ if next.instant().is_some_and(|instant| !is_committed(instant)) => {
                    is_settled = false;
                    if let Found::Block(block) = next
                        && block.place.seal.is_some()
                    {
                        // Its instant may be what was altered.
                        block.open(store)?;
                    }
                }
                _ => found.push((log, next)),
            }
        }
    }
    let blocks = found.into_iter().filter_map(|(log, found)| match found {
        Found::Block(block) => Some(Ok((log, block))),
        Found::Unreadable(_, error) => Some(Err(error)),
        Found::Rollback(_) | Found::Redundant => None,
    });
    Ok(Logs { blocks: blocks.collect::<Result<_>>()?, is_settled })
}

impl Found {
    fn instant(&self) -> Option<InstantTime> {
        match self {
            Self::Block(block) => Some(block.instant),
            Self::Unreadable(instant, _) => *instant,
            Self::Rollback(_) | Self::Redundant => None,
        }
    }
}

/// What has been read of a block, apart from its content. Ranges are inside the block.
#[derive(Default)]
struct Frame {
    start: u64,
    length: usize,
    block_type: u32,
    headers: [Option<Range<usize>>; header::COUNT],
    instant: Option<InstantTime>,
    content: Range<usize>,
    seal: Option<Seal>,
}

struct LogReader<'a> {
    path: &'a Arc<str>,
    object: Box<dyn Object>,
    size: u64,
    /// The bytes last read, and their offset.
    window: (u64, Bytes),
    keep: bool,
}

impl LogReader<'_> {
    fn read_all(&mut self, store: &dyn Store, shared: bool) -> Result<Vec<Found>> {
        let (mut found, mut start, mut expects_more) = (Vec::new(), 0, !shared);
        while start < self.size {
            let mut frame = Frame { start, ..Frame::default() };
            match self.read_frame(&mut frame) {
                Ok(()) => {
                    (start, expects_more) = (start + frame.length as u64, frame.seal.is_some_and(|seal| !seal.is_last));
                    found.push(self.interpret(store, frame)?);
                }
                Err(error @ Error::Damaged { .. }) if shared => {
                    found.push(Found::Unreadable(frame.instant, error));
                    start = self.next_magic(start + 1)?;
                }
                Err(error) => return Err(error),
            }
        }
        if expects_more { Err(Error::damaged(self.path, "it has been cut short")) } else { Ok(found) }
    }

    fn damaged(&self, frame: &Frame, fault: &str) -> Error {
        Error::damaged(self.path, format!("the block at byte {} {fault}", frame.start))
    }

    /// `range` must lie in the file.
    fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        if range.start < self.window.0 || range.end > self.window.0 + self.window.1.len() as u64 {
            let mut bytes = Vec::new();
            self.object.read(range.start..range.end.max(range.start + WINDOW).min(self.size), &mut bytes)?;
            self.window = (range.start, bytes.into());
        }
        Ok(self.window.1.slice((range.start - self.window.0) as usize..(range.end - self.window.0) as usize))
    }

    fn read_inside(&mut self, frame: &Frame, range: &Range<usize>) -> Result<Bytes> {
        self.read(frame.start + range.start as u64..frame.start + range.end as u64)
    }

    /// Adds so many bytes to the frame, and gives their range.
    fn advance(&self, frame: &mut Frame, count: u64) -> Result<Range<usize>> {
        if count > self.size - frame.start - frame.length as u64 {
            return Err(self.damaged(frame, "is cut short"));
        }
        frame.length += count as usize;
        Ok(frame.length - count as usize..frame.length)
    }

    fn number(&mut self, frame: &mut Frame, width: u64) -> Result<u64> {
        let range = self.advance(frame, width)?;
        Ok(self.read_inside(frame, &range)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A length of so many bytes, and what it measures.
    fn sized(&mut self, frame: &mut Frame, width: u64) -> Result<Range<usize>> {
        let length = self.number(frame, width)?;
        self.advance(frame, length)
    }

    fn read_frame(&mut self, frame: &mut Frame) -> Result<()> {
        let magic = self.advance(frame, MAGIC.len() as u64)?;
        if *self.read_inside(frame, &magic)? != *MAGIC {
            return Err(self.damaged(frame, "does not start with #HUDI#"));
        }
        let (stated_length, counted_from) = (self.number(frame, 8)?, frame.length);
        if self.number(frame, 4)? != u64::from(FORMAT_VERSION) {
            return Err(self.damaged(frame, "has an unknown version"));
        }
        frame.block_type = self.number(frame, 4)? as u32;
        for _ in 0..self.number(frame, 4)? {
            let key = self.number(frame, 4)? as usize;
            if frame.headers.get(key).is_none_or(Option::is_some) {
                return Err(self.damaged(frame, "has an unknown or repeated header"));
            }
            let range = self.sized(frame, 4)?;
            let value = self.read_inside(frame, &range)?;
            if key == header::INSTANT {
                frame.instant = parse_instant(&value);
            }
            // In any header, since the key may be what was altered.
            frame.seal = frame.seal.or(Seal::find(&value, range.end).map(|(seal, _)| seal));
            frame.headers[key] = Some(range);
        }
        frame.content = self.sized(frame, 8)?;
        let (footers, length_so_far) = (self.number(frame, 4)?, frame.length as u64);
        let closing_length = self.number(frame, 8)?;
        if footers != 0 || closing_length != length_so_far || stated_length != (frame.length - counted_from) as u64 {
            return Err(self.damaged(frame, "has lengths that disagree"));
        }
        Ok(())
    }

    fn header(&mut self, frame: &Frame, key: usize) -> Result<Bytes> {
        frame.headers[key].as_ref().map_or(Ok(Bytes::new()), |range| self.read_inside(frame, range))
    }

    fn interpret(&mut self, store: &dyn Store, frame: Frame) -> Result<Found> {
        let place = Place {
            path: self.path.clone(),
            in_file: frame.start..frame.start + frame.length as u64,
            schema: frame.headers[header::SCHEMA].clone().unwrap_or_default(),
            content: frame.content.clone(),
            seal: frame.seal,
        };
        let is_summary = frame.headers[header::COMPACTED_INSTANTS].is_some();
        if frame.seal.is_some() && (is_summary || !matches!(frame.block_type, block_type::AVRO | block_type::DELETE)) {
            // We write no such block, and it might be passed over unchecked.
            place.read(store, None)?;
        }
        let instant = frame.instant.ok_or_else(|| self.damaged(&frame, "has no instant"))?;
        let kind = match frame.block_type {
            _ if is_summary => return Ok(Found::Redundant),
            block_type::CDC => return Ok(Found::Redundant),
            block_type::AVRO => Kind::Avro,
            block_type::PARQUET => Kind::Parquet,
            block_type::DELETE => Kind::Deletes,
            block_type::HFILE => {
                let refusal = Error::Unsupported(format!("an HFile log block, as in \"{}\",", self.path));
                return Ok(Found::Unreadable(Some(instant), refusal));
            }
            block_type::COMMAND if self.header(&frame, header::COMMAND_TYPE)? == "0" => {
                let target = parse_instant(&self.header(&frame, header::TARGET_INSTANT)?);
                return target.map(Found::Rollback).ok_or_else(|| self.damaged(&frame, "rolls back no instant"));
            }
            _ => return Err(self.damaged(&frame, "has an unknown type")),
        };
        let base_instant = parse_instant(&self.header(&frame, header::BASE_INSTANT)?);
        Ok(Found::Block(Block {
            kind,
            instant,
            is_partial: self.header(&frame, header::IS_PARTIAL)? == "true",
            positions: base_instant.zip(frame.headers[header::POSITIONS].clone()),
            bytes: self.keep.then(|| self.read(place.in_file.clone())).transpose()?,
            place,
        }))
    }

    /// Where the next block seems to start, or else the file's end.
    fn next_magic(&mut self, mut from: u64) -> Result<u64> {
        while from + MAGIC.len() as u64 <= self.size {
            let bytes = self.read(from..(from + WINDOW).min(self.size))?;
            if let Some(place) = bytes.windows(MAGIC.len()).position(|window| window == MAGIC) {
                return Ok(from + place as u64);
            }
            from += (bytes.len() - (MAGIC.len() - 1)) as u64;
        }
        Ok(self.size)
    }
}

fn parse_instant(text: &[u8]) -> Option<InstantTime> {
    InstantTime::parse(str::from_utf8(text).ok()?)
}
