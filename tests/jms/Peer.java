import javax.jms.*;
import java.util.*;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;

/** A JMS application, on Artemis's own protocol. Its arguments are the broker's address, and how many messages to print. */
public class Peer {
    public static void main(String[] arguments) throws JMSException {
        try (var factory = new ActiveMQConnectionFactory("tcp://" + arguments[0]);
             var context = factory.createContext("app", "secret")) {
            var consumer = context.createConsumer(context.createQueue("out"));
            for (int count = Integer.parseInt(arguments[1]); count > 0; count--) {
                System.out.println(describe(Objects.requireNonNull(consumer.receive(60_000))));
            }
            var in = context.createQueue("in");
            context.createProducer()
                .send(in, "{\"n\":1,\"text\":\"\u00fc\"}")
                .send(in, "{\"n\":2,\"text\":\"bytes\"}".getBytes())
                .send(in, context.createMessage())
                .send(in, Map.<String, Object>of("n", 3, "text", "map"));
        }
    }

    static String describe(Message message) throws JMSException {
        Object body = message instanceof TextMessage text ? text.getText()
            : message instanceof BytesMessage ? Arrays.toString(message.getBody(byte[].class))
            : message instanceof MapMessage map ? List.of(map.getInt("n"), map.getString("text"))
            : "of no JMS type";
        return String.format("%s persistent=%s correlation=%s priority=%d line=%s", body,
            message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT, message.getJMSCorrelationID(),
            message.getJMSPriority(), message.getStringProperty("line"));
    }
}
