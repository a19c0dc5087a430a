package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// A scratch is a temporary folder, and the servers that run in it.
type scratch struct {
	folder  string
	servers []*exec.Cmd
}

func newScratch() *scratch {
	return &scratch{folder: must(os.MkdirTemp("", "brokers"))}
}

// write gives the file's path.
func (place *scratch) write(name, format string, values ...any) string {
	path := filepath.Join(place.folder, name)
	check(os.MkdirAll(filepath.Dir(path), 0o700))
	check(os.WriteFile(path, fmt.Appendf(nil, format, values...), 0o600))
	return path
}

// serve starts a server, and waits until its port is open.
func (place *scratch) serve(port int, env []string, program string, arguments ...string) {
	server := exec.Command(program, arguments...)
	server.Env = append(os.Environ(), env...)
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(server.Start())
	place.servers = append(place.servers, server)
	waitFor(func() int {
		connection, err := net.Dial("tcp", loopback(port))
		if err != nil {
			return 0
		}
		check(connection.Close())
		return 1
	}, 1)
}

func (place *scratch) close() {
	for _, server := range place.servers {
		_ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL)
		_ = server.Wait()
	}
	check(os.RemoveAll(place.folder))
	// What one server has left unsynced must not slow the next one's syncs.
	syscall.Sync()
}

func loopback(port int) string {
	return fmt.Sprintf("127.0.0.1:%d", port)
}

func freePort() int {
	listener := must(net.Listen("tcp", loopback(0)))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
