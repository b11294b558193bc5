use super::*;

#[test]
fn times_take_hudis_formats_and_no_others() {
    let read = |text| parse_time(text).ok().map(|time| time.to_string());
    assert_eq!(read("2026-03-07").unwrap(), "20260307000000000");
    assert_eq!(read("2026-03-07 13:59:26").unwrap(), "20260307135926000");
    assert_eq!(read("2026-03-07 13:59:26.671").unwrap(), "20260307135926671");
    assert_eq!(read("20260307135926").unwrap(), "20260307135926000");
    assert_eq!(read("20260307135926671").unwrap(), "20260307135926671");
    for bad in ["", "20260307", "2026-02-30", "2026/03/07", "2026-03-07T13:59:26", "20261307135926", "2026-03-é"] {
        assert_eq!(read(bad), None, "{bad}");
    }
}
