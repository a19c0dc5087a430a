//! The expected bytes come from Python's codecs and from Java's.

use std::io::{self, Read};

use crate::Charset;

fn named(name: &str) -> Charset {
    Charset::from_name(name).unwrap_or_else(|| panic!("{name} is unknown"))
}

fn read(charset: Charset, input: impl Read) -> Vec<u8> {
    let mut text = Vec::new();
    charset.decoding(input).read_to_end(&mut text).unwrap();
    text
}

/// Gives one byte at a time, and is interrupted before each.
struct Trickle<'a>(&'a [u8], bool);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        if self.1 { Err(io::ErrorKind::Interrupted.into()) } else { (&mut self.0).take(1).read(buffer) }
    }
}

#[test]
fn each_family_has_the_bytes_that_other_programs_give() {
    let cases: &[(&str, &str, &[u8])] = &[
        ("utf-16", "ü[", b"\x00\xfc\x00\x5b"),
        ("utf-16le", "ü😀", b"\xfc\x00\x3d\xd8\x00\xde"),
        ("latin-1", "ü[", b"\xfc\x5b"),
        ("iso-8859-15", "€œ", b"\xa4\xbd"),
        ("iso-8859-9", "ğİ", b"\xf0\xdd"),
        ("windows-1250", "Łódź€", b"\xa3\xf3\x64\x9f\x80"),
        ("koi8-u", "ї", b"\xa7"),
        ("tis-620", "ไทย", b"\xe4\xb7\xc2"),
        ("cp437", "ü°░Ω", b"\x81\xf8\xb0\xea"),
        ("cp850", "Øre°", b"\x9d\x72\x65\xf8"),
        ("cp858", "€", b"\xd5"),
        ("cp866", "Да", b"\x84\xa0"),
        ("ibm037", "ü[A", b"\xdc\xba\xc1"),
        ("ibm500", "ü[A", b"\xdc\x4a\xc1"),
        ("ibm273", "Größe@[", b"\xc7\x99\x6a\xa1\x85\xb5\x63"),
        ("ibm1026", "ğ\"", b"\xd0\xfc"),
        ("ibm875", "Ωμ|", b"\x67\x9f\x6a"),
        ("shift_jis", "表ｱ\\", b"\x95\x5c\xb1\x5c"),
        ("cp932", "①", b"\x87\x40"),
        ("euc-jp", "合格ｱ", b"\xb9\xe7\xb3\xca\x8e\xb1"),
        ("iso-2022-jp", "a合格", b"\x61\x1b\x24\x42\x39\x67\x33\x4a\x1b\x28\x42"),
        ("gb2312", "合格", b"\xba\xcf\xb8\xf1"),
        ("gbk", "镕", b"\xe9\x46"),
        ("gb18030", "ß😀", b"\x81\x30\x89\x38\x94\x39\xfc\x36"),
        ("big5", "許可", b"\xb3\x5c\xa5\x69"),
        ("euc-kr", "합격", b"\xc7\xd5\xb0\xdd"),
        ("cp949", "똠", b"\x8c\x63"),
        ("ibm277", "Æø", b"\x7b\x6a"),
        ("ibm278", "Éå", b"\xe0\xd0"),
        ("ibm280", "àé", b"\xc0\x5a"),
        ("ibm284", "Ññ", b"\x7b\x6a"),
        ("ibm285", "£$", b"\x5b\x4a"),
        ("ibm297", "éç", b"\xc0\xe0"),
        ("ibm871", "Þð", b"\x4a\x79"),
        ("ibm1047", "ü[A", b"\xdc\xad\xc1"),
        ("ibm1141", "ä€", b"\xc0\x9f"),
        ("ibm1142", "Å€", b"\x5b\x5a"),
        ("ibm870", "Łč", b"\xba\x47"),
        ("ibm1025", "Да", b"\xbc\x77"),
    ];
    for &(name, text, bytes) in cases {
        let charset = named(name);
        assert_eq!(charset.encode(text), Ok(bytes.into()), "{name}");
        assert_eq!(charset.decode(bytes), Some(text.into()), "{name}");
        assert_eq!(read(charset, Trickle(bytes, false)), text.as_bytes(), "{name}");
    }
}

#[test]
fn whatever_a_set_writes_it_reads_back() {
    for charset in Charset::all() {
        let has = |each: &char| charset.encode(each.encode_utf8(&mut [0; 4])).is_ok();
        let text = String::from_iter(('\0'..'\u{20100}').filter(has));
        let bytes = charset.encode(&text).unwrap();
        assert!(text.chars().count() >= 128, "{charset:?}");
        assert!(charset.decode(&bytes).unwrap() == text, "{charset:?}");
        if charset.is_ascii_compatible() {
            assert_eq!(charset.length(&text), Ok(bytes.len()), "{charset:?}");
        }

        // A long stream has characters across the ends of its pieces.
        let printable = text.replace(char::is_control, "") + "\n";
        let times = 100_000 / printable.len() + 1;
        let stream = charset.encode(&printable).unwrap().repeat(times);
        assert!(read(charset, &stream[..]) == printable.repeat(times).as_bytes(), "{charset:?}");
    }
}

#[test]
fn no_two_bytes_of_a_code_page_share_a_character() {
    for charset in Charset::all().filter(|charset| charset.is_single_byte()) {
        for byte in 0..=u8::MAX {
            let Some(text) = charset.decode(&[byte]).map(String::from) else { continue };
            assert_eq!(charset.encode(&text).unwrap()[..], [byte], "{charset:?}");
        }
    }
}

#[test]
fn a_character_that_a_strict_receiver_would_not_get_is_refused() {
    let cases = [
        ("ascii", "ü"),
        ("latin-1", "€"),
        ("windows-1252", "你"),
        ("iso-8859-9", "€“"),
        ("iso-8859-11", "€"),
        ("tis-620", "\u{a0}"),
        ("koi8-u", "ў"),
        ("cp850", "€\u{85}"),
        ("cp869", "\u{80}"),
        ("ibm273", "€"),
        ("ibm1141", "¤"),
        ("shift_jis", "¥‾−①髙ü\u{80}"),
        ("cp932", "¥‾−"),
        ("euc-jp", "¥‾−①髙"),
        ("iso-2022-jp", "¥‾−ｱ①\u{1b}\u{e}"),
        ("gb2312", "€镕ⅰ\u{e000}"),
        ("gbk", "ǹ😀\u{e000}"),
        ("gb18030", "\u{e5e5}\u{e78d}"),
        ("big5", "€裏"),
        ("euc-kr", "똠"),
    ];
    for (name, lacking) in cases {
        for character in lacking.chars() {
            let text = format!("a{character}b");
            assert_eq!(named(name).encode(&text), Err(character), "{name}");
            assert_eq!(named(name).length(&text), Err(character), "{name}");
        }
    }
}

#[test]
fn input_may_have_the_characters_of_the_wider_set() {
    let cases = [
        ("ascii", "utf-8", "ü"),
        ("latin-1", "windows-1252", "€"),
        ("iso-8859-9", "windows-1254", "€"),
        ("tis-620", "windows-874", "€"),
        ("shift_jis", "cp932", "①髙"),
        ("gb2312", "gb18030", "镕😀"),
        ("big5", "cp950", "€裏"),
        ("euc-kr", "cp949", "똠"),
    ];
    for (name, wider, text) in cases {
        assert_eq!(read(named(name), &named(wider).encode(text).unwrap()[..]), text.as_bytes(), "{name}");
    }
}

#[test]
fn malformed_input_stays_malformed_in_its_place() {
    let cases: [(&str, &[u8]); 7] = [
        ("utf-8", b"a\n\xfc"),
        ("utf-16le", b"a\0\n\0b"),
        ("cp857", b"a\n\xd5"),
        ("ibm875", b"\x81\x25\xdc"),
        ("iso-8859-3", b"a\n\xa5"),
        ("shift_jis", b"a\n\x83"),
        ("iso-2022-jp", b"a\n\x1b$"),
    ];
    for (name, bytes) in cases {
        assert_eq!(named(name).decode(bytes), None, "{name}");
        let error = String::from_utf8(read(named(name), bytes)).unwrap_err();
        assert_eq!(error.utf8_error().valid_up_to(), 2, "{name}");
    }
}

#[test]
fn a_byte_order_mark_overrides_every_set() {
    for charset in Charset::all() {
        for bytes in [&b"\xef\xbb\xbf\xc3\xbc"[..], b"\xff\xfe\xfc\0", b"\xfe\xff\0\xfc"] {
            assert_eq!(read(charset, Trickle(bytes, false)), "ü".as_bytes(), "{charset:?}");
        }
        assert_eq!(read(charset, io::empty()), b"");
    }
    assert_eq!(read(named("latin-1"), &b"\xef\xbb"[..]), "ï»".as_bytes());
}

#[test]
fn both_of_ebcdics_line_ends_are_read_as_one() {
    assert_eq!(read(named("ibm273"), &b"\x81\x15\x82\x25"[..]), b"a\nb\n");
}

#[test]
fn the_start_of_a_text_loses_only_the_character_that_is_cut() {
    let bytes = named("gb18030").encode("好😀").unwrap();
    for length in 2..bytes.len() {
        assert_eq!(named("gb18030").decode_start(&bytes[..length]), Some("好".into()));
    }
}

#[test]
fn names_are_taken_as_people_write_them() {
    let cases = [
        ("UTF-8", "utf8 1208"),
        ("UTF-16BE", "utf-16 UTF_16be"),
        ("US-ASCII", "ascii ANSI_X3.4-1968"),
        ("ISO-8859-1", "latin-1 iso8859_1 l1 cp819"),
        ("ISO-8859-2", "latin-2"),
        ("ISO-8859-9", "latin5 iso-ir-148"),
        ("ISO-8859-15", "iso-8859-15 latin-9"),
        ("windows-1250", "cp1250 1250 5346"),
        ("windows-1252", "cp1252 x-cp1252"),
        ("IBM850", "cp850 850 ibm-850"),
        ("IBM00858", "cp858 ibm858"),
        ("IBM037", "037 37 cp037 ebcdic-037"),
        ("IBM01141", "1141 ibm1141 CCSID01141 cp1141"),
        ("Shift_JIS", "shift-jis sjis"),
        ("windows-31j", "cp932 ibm-943"),
        ("GB2312", "gb_2312-80 euc-cn"),
        ("GBK", "cp936"),
        ("Big5", "big5-hkscs"),
        ("EUC-KR", "korean"),
        ("windows-949", "ks_c_5601-1987"),
    ];
    for (name, spellings) in cases {
        for spelling in spellings.split(' ') {
            assert_eq!(named(spelling).name(), name, "{spelling}");
        }
    }
    for name in
        ["", "-", "replacement", "iso-2022-kr", "x-user-defined", "cp1200", "ebcdic850", "ibm930", "é1"]
    {
        assert_eq!(Charset::from_name(name), None, "{name}");
    }
    for charset in Charset::all() {
        assert_eq!(named(charset.name()), charset);
    }
}
