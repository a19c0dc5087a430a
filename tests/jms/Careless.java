import javax.jms.*;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;

/**
 * A JMS application that sends two large messages, and has those on `expiring` and `poison` moved to the broker's expiry and
 * dead-letter queues, each with one of its own. Its argument is the broker's address.
 */
public class Careless {
    public static void main(String[] arguments) throws Exception {
        try (var factory = new ActiveMQConnectionFactory("tcp://" + arguments[0]);
             var context = factory.createContext("app", "secret", JMSContext.SESSION_TRANSACTED)) {
            var expiring = context.createQueue("expiring");
            var poison = context.createQueue("poison");
            var large = context.createQueue("large");
            context.createProducer().setTimeToLive(1).send(expiring, event(2, ""));
            context.createProducer()
                .send(poison, event(3, ""))
                .send(large, event(4, "x".repeat(3_000_000)))
                .send(large, event(5, "x".repeat(3_000_000)).getBytes());
            context.commit();
            // A consumer makes the broker look at their expiry.
            context.createConsumer(expiring).receive(500);
            // The broker gives each of the two up after ten attempts.
            var consumer = context.createConsumer(poison);
            for (int attempt = 0; attempt < 20 && consumer.receive(10_000) != null; attempt++) {
                context.rollback();
            }
        }
    }

    static String event(int number, String text) {
        return "{\"n\":" + number + ",\"text\":\"" + text + "\"}";
    }
}
