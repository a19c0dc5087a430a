package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Two brokers with a quorum queue each, and a shovel that acknowledges on the second's confirm.
type rabbitPair struct {
	first, second *amqp.Connection
	secondURL     string
	depths        *amqp.Channel
	env           []string
}

var quorum = amqp.Table{"x-queue-type": "quorum"}

func startRabbit(place *scratch, program string) system {
	mapper := freePort()
	env := []string{"HOME=" + place.folder, "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + strconv.Itoa(mapper)}
	place.serve(mapper, env, "epmd")
	start := func(name string) (*amqp.Connection, string) {
		port := freePort()
		config := place.write(name+".conf", "listeners.tcp.default = %s\ndistribution.listener.interface = 127.0.0.1\n", loopback(port))
		place.serve(port, append([]string{
			"RABBITMQ_NODENAME=" + name + "@localhost",
			"RABBITMQ_DIST_PORT=" + strconv.Itoa(freePort()),
			"RABBITMQ_CONFIG_FILE=" + config,
			"RABBITMQ_ENABLED_PLUGINS_FILE=" + place.write(name+".plugins", "[rabbitmq_shovel]."),
			"RABBITMQ_MNESIA_BASE=" + filepath.Join(place.folder, name),
			"RABBITMQ_LOG_BASE=" + filepath.Join(place.folder, "logs"),
		}, env...), program)
		url := "amqp://" + loopback(port)
		connection := must(amqp.Dial(url))
		must(must(connection.Channel()).QueueDeclare("q", true, false, false, false, quorum))
		return connection, url
	}
	first, _ := start("first")
	second, secondURL := start("second")
	return &rabbitPair{first, second, secondURL, must(second.Channel()), env}
}

func (pair *rabbitPair) put(messages [][]byte) {
	channel := must(pair.first.Channel())
	defer channel.Close()
	check(channel.Confirm(false))
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for index := range len(messages) + batchSize {
		if index >= batchSize && !confirms[index-batchSize].Wait() {
			panic("RabbitMQ refused a message")
		}
		if index < len(messages) {
			message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: messages[index]}
			confirms[index] = must(channel.PublishWithDeferredConfirm("", "q", false, false, message))
		}
	}
}

func (pair *rabbitPair) get(count int, see func([]byte)) {
	channel := must(pair.first.Channel())
	defer channel.Close()
	check(channel.Qos(batchSize, 0, false))
	deliveries := must(channel.Consume("q", "", false, false, false, false, nil))
	for taken := 1; taken <= count; taken++ {
		delivery := <-deliveries
		see(delivery.Body)
		if taken%(batchSize/4) == 0 || taken == count {
			check(delivery.Ack(true))
		}
	}
}

func (pair *rabbitPair) startForwarding() {
	shovel := fmt.Sprintf(`{"src-uri": "amqp://", "src-queue": "q", "src-prefetch-count": %d,
		"dest-uri": %q, "dest-queue": "q", "ack-mode": "on-confirm"}`, batchSize, pair.secondURL)
	command := exec.Command("rabbitmqctl", "--quiet", "--node", "first@localhost", "set_parameter", "shovel", "s", shovel)
	command.Env, command.Stderr = append(os.Environ(), pair.env...), os.Stderr
	check(command.Run())
}

func (pair *rabbitPair) forwarded() int {
	return must(pair.depths.QueueDeclarePassive("q", true, false, false, false, quorum)).Messages
}
