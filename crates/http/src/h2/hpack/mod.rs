//! Header compression (RFC 7541). Each direction of a connection has a dynamic table.

mod decoder;
mod encoder;
mod primitives;

pub use self::decoder::Decoder;
pub use self::encoder::Encoder;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fields(decoder: &mut Decoder, block: &[u8]) -> (Option<u64>, Vec<String>) {
        let mut fields = Vec::new();
        let each = |name: &str, value: &[u8]| fields.push(format!("{name}: {}", String::from_utf8_lossy(value)));
        (decoder.decode(block, Some(each)).unwrap().status, fields)
    }

    #[test]
    fn fields_are_indexed_as_in_the_standards_example() {
        // RFC 7541, C.4.1 and C.4.2.
        let mut encoder = Encoder::default();
        encoder.on_settings(None);
        let head = "GET / HTTP/1.1\r\nHost: www.example.com\r\n";
        let mut block = |rest| encoder.encode(format!("{head}{rest}").as_bytes(), false).0.to_vec();
        assert_eq!(block("\r\n"), b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff");
        assert_eq!(block("Cache-Control: no-cache\r\n\r\n"), b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf");
        assert_eq!([0; 2].map(|_| block("Cache-Control: no-cache\r\n\r\n")), [b"\x82\x86\x84\xbf\xbe"; 2]);
    }

    #[test]
    fn a_response_may_refer_to_earlier_ones_until_the_table_is_emptied() {
        // The first two fields of RFC 7541, C.6.1.
        let (mut decoder, first) = (Decoder::default(), b"\x48\x82\x64\x02\x58\x85\xae\xc3\x77\x1a\x4b");
        for block in [&first[..], b"\xbf\xbe", first, b"\xc1\xc0"] {
            assert_eq!(fields(&mut decoder, block), (Some(302), vec!["cache-control: private".to_owned()]));
        }
        assert!(decoder.decode(b"\x20\xbe", None::<fn(&str, &[u8])>).is_err());
    }

    #[test]
    fn a_small_block_cannot_stand_for_endless_fields() {
        let block = |repeats| [&b"\x40\x01a\x64"[..], &[b'x'; 100], &vec![0xbe; repeats]].concat();
        let is_read = |repeats| Decoder::default().decode(&block(repeats), None::<fn(&str, &[u8])>).is_ok();
        assert_eq!([100, 10_000].map(is_read), [true, false]);
    }

    #[test]
    fn a_request_keeps_its_fields_and_loses_those_of_the_connection() {
        let (long, mut encoder) = ("v".repeat(20_000), Encoder::default());
        let request = format!("PUT /a HTTP/1.1\r\nHost: h:1\r\nConnection: close\r\nX-Long: {long}\r\n\r\nbody\n");
        let (block, body) = encoder.encode(request.as_bytes(), true);
        let expected = [":method: PUT", ":scheme: https", ":path: /a", ":authority: h:1", &format!("x-long: {long}")];
        assert_eq!(
            (fields(&mut Decoder::default(), block).1, body),
            (expected.map(str::to_owned).into(), &b"body\n"[..])
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_tables_stay_alike_through_evictions_and_changes_of_size(
            requests in prop::collection::vec((prop::option::weighted(0.2, 0..300_usize), "[ab]", "[x~]{1,2}"), 1..60),
        ) {
            let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
            for (size, name, value) in requests {
                size.into_iter().flat_map(|size| [size / 2, size]).for_each(|size| encoder.on_settings(Some(size)));
                let request = format!("GET / HTTP/1.1\r\nHost: h\r\n{name}: {value}\r\n\r\n");
                let (_, found) = fields(&mut decoder, encoder.encode(request.as_bytes(), false).0);
                prop_assert_eq!(&found[3..], [":authority: h".to_owned(), format!("{name}: {value}")]);
            }
        }
    }
}
