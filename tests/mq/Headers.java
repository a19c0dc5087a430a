import com.ibm.mq.headers.*;
import java.io.*;
import java.nio.file.*;

/**
 * Reads and writes a message with IBM's own header classes, which need no queue manager. A message is a file that has its
 * MQMD, in little-endian and ASCII, and then its data.
 *
 * <p>`read FILE` prints its fields. `write FILE ENCODING CCSID` makes a JMS text message whose headers and text are in those.
 */
public class Headers {
    static final int LITTLE_ENDIAN = 546;
    static final int UTF_8 = 1208;

    public static void main(String[] arguments) throws Exception {
        var file = Path.of(arguments[1]);
        if (arguments[0].equals("read")) {
            read(new DataInputStream(new ByteArrayInputStream(Files.readAllBytes(file))));
        } else {
            try (var output = new DataOutputStream(Files.newOutputStream(file))) {
                write(output, Integer.parseInt(arguments[2]), Integer.parseInt(arguments[3]));
            }
        }
    }

    static void read(DataInputStream input) throws Exception {
        var md = new MQMD(input, LITTLE_ENDIAN, UTF_8);
        System.out.printf("MQMD type=%d priority=%d sequence=%d reply=%s%n",
            md.getMsgType(), md.getPriority(), md.getMsgSeqNumber(), md.getReplyToQ().trim());
        var headers = new MQHeaderIterator(input, md.getFormat(), md.getEncoding(), md.getCodedCharSetId());
        while (headers.hasNext()) {
            var header = headers.nextHeader();
            if (header instanceof MQDLH dead) {
                System.out.printf("MQDLH reason=%d queue=%s manager=%s by=%s%n",
                    dead.getReason(), dead.getDestQName().trim(), dead.getDestQMgrName().trim(), dead.getPutApplName().trim());
            } else if (header instanceof MQRFH2 rfh2) {
                for (var folder : rfh2.getFolders()) {
                    for (var member : folder.getChildren()) {
                        var value = member.getValue();
                        System.out.printf("%s.%s %s %s%n", folder.getName(), member.getName(), value.getClass().getSimpleName(), value);
                    }
                }
            }
        }
        System.out.println("text " + new String(input.readAllBytes(), "UTF-8"));
    }

    static void write(DataOutputStream output, int encoding, int ccsid) throws Exception {
        var md = new MQMD();
        md.setVersion(2);
        md.setFormat("MQHRF2  ");
        md.setEncoding(encoding);
        md.setCodedCharSetId(ccsid);
        md.setPriority(3);
        md.setPersistence(1);
        md.setReplyToQ("BACK");
        md.write(output, LITTLE_ENDIAN, UTF_8);

        var rfh2 = new MQRFH2();
        rfh2.setFormat("MQSTR   ");
        rfh2.setEncoding(encoding);
        rfh2.setCodedCharSetId(ccsid);
        rfh2.setFieldValue("mcd", "Msd", "jms_text");
        rfh2.setFieldValue("mcd", "Type", "part");
        rfh2.setFieldValue("jms", "Cid", "an id that is longer than 24 bytes");
        rfh2.setFieldValue("usr", "line", "a<b & \u00fc");
        rfh2.setIntFieldValue("usr", "count", -7);
        rfh2.setFieldValue("usr", "ok", true, true);
        rfh2.write(output, encoding, ccsid);
        output.write("{\"n\":1,\"text\":\"Gr\u00fc\u00dfe\"}".getBytes(CCSID.getCodepage(ccsid)));
    }
}
