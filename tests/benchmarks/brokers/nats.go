package main

import (
	"context"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

// Two JetStream domains, joined by a leaf node connection. A stream on the second has the first's as its source.
type natsPair struct {
	first, second jetstream.JetStream
	stream, copy  jetstream.Stream
}

var background = context.Background()

func startNats(place *scratch, program, syncInterval string) system {
	leaf := loopback(freePort())
	start := func(name, leafnodes string) jetstream.JetStream {
		port := freePort()
		config := place.write(name+".conf", "listen: %q\njetstream: {store_dir: %q, domain: %s, sync_interval: %q}\nleafnodes: {%s}\n",
			loopback(port), filepath.Join(place.folder, name), name, syncInterval, leafnodes)
		place.serve(port, nil, program, "--config", config)
		connection := must(nats.Connect(loopback(port), nats.NoReconnect()))
		return must(jetstream.New(connection, jetstream.WithDefaultTimeout(time.Minute)))
	}
	// The leaf node link compresses by default, which on loopback only costs time.
	second := start("second", `listen: "`+leaf+`", compression: off`)
	first := start("first", `remotes: [{url: "nats://`+leaf+`", compression: off}]`)
	config := jetstream.StreamConfig{Name: "Q", Subjects: []string{"q"}, Storage: jetstream.FileStorage, AllowBatchPublish: true}
	return &natsPair{first: first, second: second, stream: must(first.CreateStream(background, config))}
}

func (pair *natsPair) put(messages [][]byte) {
	flow := jetstreamext.FastPublishFlowControl{Flow: batchSize / 2, MaxOutstandingAcks: 2, AckTimeout: time.Minute}
	publisher, last := must(jetstreamext.NewFastPublisher(pair.first, flow)), len(messages)-1
	for _, message := range messages[:last] {
		must(publisher.Add("q", message))
	}
	must(publisher.Commit(background, "q", messages[last]))
}

// The stream keeps what has been acknowledged, which is faster than a work queue. So forwarding starts halfway.
func (pair *natsPair) get(count int, see func([]byte)) {
	config := jetstream.ConsumerConfig{Durable: "reader", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: -1, AckWait: time.Hour}
	consumer := must(pair.stream.CreateConsumer(background, config))
	messages := must(consumer.Messages(jetstream.PullMaxMessages(2 * batchSize)))
	defer messages.Stop()
	for taken := 1; taken <= count; taken++ {
		message := must(messages.Next())
		see(message.Data())
		if taken == count {
			check(message.DoubleAck(background))
		} else if taken%batchSize == 0 {
			check(message.Ack())
		}
	}
}

func (pair *natsPair) startForwarding() {
	half := must(pair.stream.Info(background)).State.Msgs / 2
	source := &jetstream.StreamSource{Name: "Q", Domain: "first", OptStartSeq: half + 1}
	config := jetstream.StreamConfig{Name: "COPY", Storage: jetstream.FileStorage, Sources: []*jetstream.StreamSource{source}}
	pair.copy = must(pair.second.CreateStream(background, config))
}

func (pair *natsPair) forwarded() int {
	return int(must(pair.copy.Info(background)).State.Msgs)
}
