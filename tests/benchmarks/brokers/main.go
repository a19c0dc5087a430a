// Times Towline's queues and channels beside NATS JetStream and RabbitMQ, in one run and with batching
// clients. It starts each server on loopback from the binary that it is given, and prints a table of
// docs/performance.md.
package main

import (
	"encoding/hex"
	"flag"
	"fmt"
	"math/rand"
	"slices"
	"time"
)

const (
	messageSize = 200
	// How many messages a client puts, or takes, for each wait.
	batchSize = 2000
)

// A system is two running servers. Messages are put on the first, which can forward them to the second.
type system interface {
	// put returns once the server has confirmed every message.
	put(messages [][]byte)
	// get takes and acknowledges so many messages, and shows each to see.
	get(count int, see func([]byte))
	startForwarding()
	// forwarded says how many messages the second server holds.
	forwarded() int
}

type contender struct {
	name     string
	messages int
	start    func(*scratch) system
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func makeMessages(count int) [][]byte {
	messages, random, raw := make([][]byte, count), rand.New(rand.NewSource(1)), make([]byte, messageSize/2)
	for index := range messages {
		random.Read(raw)
		messages[index] = hex.AppendEncode(nil, raw)
	}
	return messages
}

// measure gives messages a second for a put, a get, both together, and forwarding a backlog.
func measure(each contender, messages [][]byte) [4]float64 {
	place := newScratch()
	defer place.close()
	servers, count := each.start(place), len(messages)

	began := time.Now()
	servers.put(messages)
	putting, next := time.Since(began), 0
	servers.get(count, func(message []byte) {
		if !slices.Equal(message, messages[next]) {
			panic(fmt.Sprintf("%s gave a wrong message at %d", each.name, next))
		}
		next++
	})
	both := time.Since(began)

	servers.put(messages)
	servers.startForwarding()
	// Timing from the first arrival leaves out how long each takes to set its link up.
	first := waitFor(servers.forwarded, 1)
	began = time.Now()
	if last := waitFor(servers.forwarded, count); last != count || first == count {
		panic(fmt.Sprintf("%s forwarded %d, then %d, of %d", each.name, first, last, count))
	}
	rate := func(count int, took time.Duration) float64 { return float64(count) / took.Seconds() }
	return [4]float64{rate(count, putting), rate(count, both-putting), rate(count, both), rate(count-first, time.Since(began))}
}

func waitFor(read func() int, least int) int {
	for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if count := read(); count >= least {
			return count
		}
	}
	panic("gave up waiting")
}

func main() {
	towline := flag.String("towline", "towline", "a release build of Towline")
	nats := flag.String("nats", "nats-server", "NATS server 2.14 or later")
	rabbit := flag.String("rabbitmq", "rabbitmq-server", "RabbitMQ 4, with rabbitmqctl and epmd on the path")
	count := flag.Int("messages", 1_000_000, "how many messages each job moves; the slower systems get a share of that")
	rounds := flag.Int("rounds", 3, "how many rounds to take the median of")
	flag.Parse()

	contenders := []contender{
		{"Towline, synced before each answer", *count, func(place *scratch) system { return startTowline(place, *towline) }},
		{"NATS JetStream, `sync_interval: 2m` (its default)", *count, func(place *scratch) system { return startNats(place, *nats, "2m") }},
		{"NATS JetStream, `sync_interval: always`", *count / 50, func(place *scratch) system { return startNats(place, *nats, "always") }},
		{"RabbitMQ quorum queue, synced before each confirm", *count / 5, func(place *scratch) system { return startRabbit(place, *rabbit) }},
	}
	messages, rates := makeMessages(*count), make([][4][]float64, len(contenders))
	for range *rounds {
		for index, each := range contenders {
			for job, rate := range measure(each, messages[:each.messages]) {
				rates[index][job] = append(rates[index][job], rate)
			}
		}
	}
	fmt.Println("| Messages a second | Put | Get | Put, then get | Forward |\n|---|---|---|---|---|")
	for index, each := range contenders {
		fmt.Printf("| %s |", each.name)
		for _, job := range rates[index] {
			slices.Sort(job)
			fmt.Printf(" %.0f |", job[len(job)/2])
		}
		fmt.Println()
	}
}
