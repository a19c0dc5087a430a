package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
)

type towline struct {
	program, first, second, url string
	// The first put is for the get, and the second for forwarding.
	queue string
}

func startTowline(place *scratch, program string) system {
	intake, channel := freePort(), freePort()
	first := place.write("first/towline.yaml", `
listeners: {intake: {from: {http: {bind: %d, token: bench}}}}
queues: {Q: {local: {}}, FAR: {remote: {transport: t}}}
transports: {t: {to: {node: {port: %d, manager: HUB, channel: C, queue: Q}}, initial_state: stopped}}
`, intake, channel)
	second := place.write("second/towline.yaml", `
node: {name: HUB}
listeners: {in: {from: {channel: {bind: %d, channels: [C]}}}}
queues: {Q: {local: {}}}
`, channel)
	place.serve(intake, nil, program, "run", "--config", first)
	place.serve(channel, nil, program, "run", "--config", second)
	return &towline{program, first, second, "http://" + loopback(intake) + "/queues/", "Q"}
}

func (node *towline) call(path string, body []byte) ([]byte, http.Header) {
	request := must(http.NewRequest("POST", node.url+path, bytes.NewReader(body)))
	request.Header.Set("Authorization", "Bearer bench")
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	answer := bytes.NewBuffer(make([]byte, 0, response.ContentLength+bytes.MinRead))
	must(io.Copy(answer, response.Body))
	if response.StatusCode >= 300 {
		panic(answer.String())
	}
	return answer.Bytes(), response.Header
}

func (node *towline) put(messages [][]byte) {
	for batch := range slices.Chunk(messages, batchSize) {
		node.call(node.queue+"?format=lines", bytes.Join(batch, []byte("\n")))
	}
	node.queue = "FAR"
}

func (node *towline) get(count int, see func([]byte)) {
	for count > 0 {
		lines, header := node.call(fmt.Sprintf("Q/get?format=lines&max=%d", batchSize), nil)
		for line := range bytes.Lines(lines) {
			see(line[:len(line)-1])
			count--
		}
		node.call("Q/commit?lease="+header.Get("Towline-Lease"), nil)
	}
}

func (node *towline) startForwarding() {
	check(exec.Command(node.program, "transport", "start", "t", "--config", node.first).Run())
}

func (node *towline) forwarded() int {
	var status struct {
		Queues map[string]struct{ Depth int }
	}
	check(json.Unmarshal(must(exec.Command(node.program, "status", "--json", "--config", node.second).Output()), &status))
	return status.Queues["Q"].Depth
}
