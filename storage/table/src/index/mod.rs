//! Value segments.
