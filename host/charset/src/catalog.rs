//! Every character set beyond Unicode's own, with its name, its aliases and its CCSIDs.
//!
//! What each set writes was compared with glibc's `iconv`, and with ICU's table for its CCSID where ICU has one.
//! WHATWG's labels and names such as `cp850` need no alias.

use encoding_rs as web;

use crate::ebcdic;
use crate::multi_byte::MultiByte;
use crate::names::Names;
use crate::single_byte::Base::{self, Dos, Ebcdic, IsoOf, Web};
use crate::single_byte::SingleByte;

const EURO: Option<char> = Some('€');

const fn page(name: &'static str, aliases: &'static str, ccsids: &'static [i32], base: Base) -> SingleByte {
    SingleByte::new(name, aliases, ccsids, base, &[])
}

pub(crate) static SINGLE_BYTE: [SingleByte; 48] = [
    page("US-ASCII", "ascii ansix3.41968", &[367], Base::Ascii),
    page("ISO-8859-1", "latin1", &[819], IsoOf(web::WINDOWS_1252)),
    page("ISO-8859-2", "", &[912], Web(web::ISO_8859_2)),
    page("ISO-8859-3", "", &[913], Web(web::ISO_8859_3)),
    page("ISO-8859-4", "", &[914], Web(web::ISO_8859_4)),
    page("ISO-8859-5", "", &[915], Web(web::ISO_8859_5)),
    page("ISO-8859-6", "", &[1089], Web(web::ISO_8859_6)),
    page("ISO-8859-7", "", &[9005, 813, 4909], Web(web::ISO_8859_7)),
    page("ISO-8859-8", "", &[5012, 916], Web(web::ISO_8859_8)),
    page("ISO-8859-8-I", "", &[], Web(web::ISO_8859_8_I)),
    page("ISO-8859-9", "", &[920], IsoOf(web::WINDOWS_1254)),
    page("ISO-8859-10", "", &[], Web(web::ISO_8859_10)),
    page("ISO-8859-11", "", &[], IsoOf(web::WINDOWS_874)),
    page("ISO-8859-13", "latin7", &[921], Web(web::ISO_8859_13)),
    page("ISO-8859-14", "latin8", &[], Web(web::ISO_8859_14)),
    page("ISO-8859-15", "latin9", &[923], Web(web::ISO_8859_15)),
    page("ISO-8859-16", "latin10", &[], Web(web::ISO_8859_16)),
    SingleByte::new("TIS-620", "", &[874], IsoOf(web::WINDOWS_874), &[(0xa0, None)]),
    page("windows-874", "cp874 dos874 ms874", &[1162], Web(web::WINDOWS_874)),
    // IBM's numbers 1250 to 1258 stand for these pages as they were before the euro sign.
    page("windows-1250", "", &[5346, 1250], Web(web::WINDOWS_1250)),
    page("windows-1251", "", &[5347, 1251], Web(web::WINDOWS_1251)),
    page("windows-1252", "xcp1252", &[1252, 5348], Web(web::WINDOWS_1252)),
    page("windows-1253", "", &[5349, 1253], Web(web::WINDOWS_1253)),
    page("windows-1254", "xcp1254", &[5350, 1254], Web(web::WINDOWS_1254)),
    page("windows-1255", "", &[9447, 1255, 5351], Web(web::WINDOWS_1255)),
    page("windows-1256", "", &[9448, 1256, 5352], Web(web::WINDOWS_1256)),
    page("windows-1257", "", &[9449, 1257, 5353], Web(web::WINDOWS_1257)),
    page("windows-1258", "", &[5354, 1258], Web(web::WINDOWS_1258)),
    page("KOI8-R", "", &[878], Web(web::KOI8_R)),
    // WHATWG's KOI8-U has two Belarusian letters here, where the standard has line drawing.
    SingleByte::new("KOI8-U", "", &[1168], Web(web::KOI8_U), &[(0xae, None), (0xbe, None)]),
    page("macintosh", "macroman", &[], Web(web::MACINTOSH)),
    page("x-mac-cyrillic", "maccyrillic", &[], Web(web::X_MAC_CYRILLIC)),
    page("IBM437", "", &[437], Dos(437)),
    page("IBM720", "", &[720], Dos(720)),
    page("IBM737", "", &[737], Dos(737)),
    page("IBM775", "", &[775], Dos(775)),
    page("IBM850", "", &[850], Dos(850)),
    page("IBM852", "", &[852], Dos(852)),
    page("IBM855", "", &[855], Dos(855)),
    page("IBM857", "", &[857], Dos(857)),
    page("IBM00858", "", &[858], Dos(858)),
    page("IBM860", "", &[860], Dos(860)),
    page("IBM861", "", &[861], Dos(861)),
    page("IBM862", "", &[862], Dos(862)),
    page("IBM863", "", &[863], Dos(863)),
    page("IBM865", "", &[865], Dos(865)),
    page("IBM866", "", &[866], Web(web::IBM866)),
    page("IBM869", "", &[869], Dos(869)),
];

pub(crate) static EBCDIC: [SingleByte; 35] = [
    page("IBM037", "", &[37], Ebcdic(&ebcdic::IBM037)),
    page("IBM273", "", &[273], Ebcdic(&ebcdic::IBM273)),
    page("IBM277", "", &[277], Ebcdic(&ebcdic::IBM277)),
    page("IBM278", "", &[278], Ebcdic(&ebcdic::IBM278)),
    page("IBM280", "", &[280], Ebcdic(&ebcdic::IBM280)),
    page("IBM284", "", &[284], Ebcdic(&ebcdic::IBM284)),
    page("IBM285", "", &[285], Ebcdic(&ebcdic::IBM285)),
    page("IBM297", "", &[297], Ebcdic(&ebcdic::IBM297)),
    page("IBM500", "", &[500], Ebcdic(&ebcdic::IBM500)),
    page("IBM870", "", &[870], Ebcdic(&ebcdic::IBM870)),
    page("IBM871", "", &[871], Ebcdic(&ebcdic::IBM871)),
    page("IBM875", "", &[875], Ebcdic(&ebcdic::IBM875)),
    page("IBM1025", "", &[1025], Ebcdic(&ebcdic::IBM1025)),
    page("IBM1026", "", &[1026], Ebcdic(&ebcdic::IBM1026)),
    page("IBM1047", "", &[1047], Ebcdic(&ebcdic::IBM1047)),
    page("IBM1112", "", &[1112], Ebcdic(&ebcdic::IBM1112)),
    page("IBM1122", "", &[1122], Ebcdic(&ebcdic::IBM1122)),
    page("IBM1123", "", &[1123], Ebcdic(&ebcdic::IBM1123)),
    SingleByte::new("IBM01140", "", &[1140], Ebcdic(&ebcdic::IBM037), &[(0x9f, EURO)]),
    SingleByte::new("IBM01141", "", &[1141], Ebcdic(&ebcdic::IBM273), &[(0x9f, EURO)]),
    SingleByte::new("IBM01142", "", &[1142], Ebcdic(&ebcdic::IBM277), &[(0x5a, EURO)]),
    SingleByte::new("IBM01143", "", &[1143], Ebcdic(&ebcdic::IBM278), &[(0x5a, EURO)]),
    SingleByte::new("IBM01144", "", &[1144], Ebcdic(&ebcdic::IBM280), &[(0x9f, EURO)]),
    SingleByte::new("IBM01145", "", &[1145], Ebcdic(&ebcdic::IBM284), &[(0x9f, EURO)]),
    SingleByte::new("IBM01146", "", &[1146], Ebcdic(&ebcdic::IBM285), &[(0x9f, EURO)]),
    SingleByte::new("IBM01147", "", &[1147], Ebcdic(&ebcdic::IBM297), &[(0x9f, EURO)]),
    SingleByte::new("IBM01148", "", &[1148], Ebcdic(&ebcdic::IBM500), &[(0x9f, EURO)]),
    SingleByte::new("IBM01149", "", &[1149], Ebcdic(&ebcdic::IBM871), &[(0x9f, EURO)]),
    SingleByte::new("IBM1153", "", &[1153], Ebcdic(&ebcdic::IBM870), &[(0x9f, EURO)]),
    SingleByte::new("IBM1154", "", &[1154], Ebcdic(&ebcdic::IBM1025), &[(0xe1, EURO)]),
    SingleByte::new("IBM1155", "", &[1155], Ebcdic(&ebcdic::IBM1026), &[(0x9f, EURO)]),
    SingleByte::new("IBM1156", "", &[1156], Ebcdic(&ebcdic::IBM1112), &[(0x9f, EURO)]),
    SingleByte::new("IBM1157", "", &[1157], Ebcdic(&ebcdic::IBM1122), &[(0x5a, EURO)]),
    SingleByte::new("IBM1158", "", &[1158], Ebcdic(&ebcdic::IBM1123), &[(0xe1, EURO)]),
    SingleByte::new("IBM4971", "", &[4971], Ebcdic(&ebcdic::IBM875), &[(0xfc, EURO)]),
];

pub(crate) static MULTI_BYTE: [MultiByte; 11] = [
    MultiByte {
        names: Names { name: "windows-31j", aliases: "932 cp932 ms932 windows932", ccsids: &[943] },
        encoding: web::SHIFT_JIS,
        has: |code| matches!(code, [0xa1..=0xdf] | [_, _]),
    },
    // The next three have JIS X 0208, without the rows that NEC and IBM added.
    MultiByte {
        names: Names { name: "Shift_JIS", aliases: "sjis xsjis csshiftjis mskanji", ccsids: &[943] },
        encoding: web::SHIFT_JIS,
        has: |code| matches!(code, [0xa1..=0xdf] | [0x81..=0x84 | 0x88..=0xea, _]),
    },
    MultiByte {
        names: Names { name: "EUC-JP", aliases: "", ccsids: &[954] },
        encoding: web::EUC_JP,
        has: |code| matches!(code, [0x8e | 0xa1..=0xa8 | 0xb0..=0xf4, _]),
    },
    MultiByte {
        names: Names { name: "ISO-2022-JP", aliases: "", ccsids: &[] },
        encoding: web::ISO_2022_JP,
        has: |code| matches!(code.strip_prefix(b"\x1b$B").unwrap_or(code), [0x21..=0x28 | 0x30..=0x74, _]),
    },
    MultiByte {
        names: Names { name: "GB2312", aliases: "euccn", ccsids: &[1383] },
        encoding: web::GBK,
        has: is_gb2312,
    },
    MultiByte {
        names: Names { name: "GBK", aliases: "xgbk 936 cp936 ms936 windows936", ccsids: &[1386] },
        encoding: web::GBK,
        has: is_gbk,
    },
    MultiByte {
        names: Names { name: "GB18030", aliases: "", ccsids: &[5488, 1392] },
        encoding: web::GB18030,
        has: |_| true,
    },
    MultiByte {
        names: Names { name: "Big5", aliases: "", ccsids: &[950] },
        encoding: web::BIG5,
        has: is_big5,
    },
    MultiByte {
        names: Names { name: "windows-950", aliases: "cp950 ms950", ccsids: &[] },
        encoding: web::BIG5,
        has: |code| is_big5(code) || matches!(code, [0xa3, 0xe1] | [0xf9, _]),
    },
    MultiByte {
        names: Names { name: "EUC-KR", aliases: "", ccsids: &[970] },
        encoding: web::EUC_KR,
        has: |code| matches!(code, [0xa1..=0xfe, 0xa1..=0xfe]),
    },
    MultiByte {
        names: Names { name: "windows-949", aliases: "949 cp949 ms949 uhc ksc56011987", ccsids: &[1363] },
        encoding: web::EUC_KR,
        has: |_| true,
    },
];

/// Leaves out what GBK added, some of which fills gaps in GB 2312's own rows.
fn is_gb2312(code: &[u8]) -> bool {
    match code {
        [0xa2, 0xa1..=0xb0] | [0xa6, 0xd9..=0xfe] | [0xa8, 0xbb..=0xc4] => false,
        [0xa1..=0xa9 | 0xb0..=0xf7, 0xa1..=0xfe] => is_gbk(code),
        _ => false,
    }
}

/// Leaves out what GB 18030 added.
fn is_gbk(code: &[u8]) -> bool {
    !matches!(
        code,
        [0xa6, 0xd9..=0xdf | 0xec | 0xed | 0xf3]
            | [0xa8, 0xbc | 0xbf]
            | [0xa9, 0x89..=0x95]
            | [0xfe, 0x50..=0xa0]
    )
}

/// Leaves out what Windows and Hong Kong added.
fn is_big5(code: &[u8]) -> bool {
    let &[lead, trail] = code else { return false };
    matches!(u16::from_be_bytes([lead, trail]), 0xa140..=0xa3bf | 0xa440..=0xc67e | 0xc940..=0xf9d5)
}
