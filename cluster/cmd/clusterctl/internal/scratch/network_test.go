package scratch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"
)

type caller struct {
	*testing.T
	net.Conn
	answers *bufio.Reader
	agent   string
}

func (c caller) ask() caller {
	c.Helper()
	if _, err := fmt.Fprintf(c, "GET / HTTP/1.1\r\nHost: n1\r\nUser-Agent: %s\r\n\r\n", c.agent); err != nil {
		c.Fatal(err)
	}
	return c
}

func (c caller) expectAnswer() caller {
	c.Helper()
	_ = c.SetReadDeadline(time.Now().Add(30 * time.Second))
	answer, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		c.Fatalf("%s: %v", c.agent, err)
	}
	defer answer.Body.Close()
	_, _ = io.Copy(io.Discard, answer.Body)
	return c
}

func (c caller) expectSilence() caller {
	c.Helper()
	_ = c.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := c.answers.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.Fatalf("%s got %v, want silence", c.agent, err)
	}
	return c
}

func TestPartitionIsSilentUntilItHeals(t *testing.T) {
	member := httptest.NewServer(http.NotFoundHandler())
	defer member.Close()
	c := &Cluster{network: newNetwork()}
	defer c.network.close()
	defer c.ports.Release()
	address, err := c.ports.Reserve()
	if err == nil {
		err = c.network.serve("n1", address, member.Listener.Addr().String())
	}
	if err != nil {
		t.Fatal(err)
	}
	call := func(agent string) caller {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return caller{t, conn, bufio.NewReader(conn), agent}.ask()
	}
	const n2, n3, producer = "tapedeck/1.0 (n2)", "tapedeck/1.0 (n3)", "Go-http-client/1.1"
	established := call(n2).expectAnswer()

	c.Cut(Partition{Member: "n2", FromClients: true})
	established.ask().expectSilence()
	call(n3).expectAnswer()
	call(producer).expectAnswer()

	c.Cut(Partition{Member: "n2", FromClients: true, OnlyItsPort: true})
	established.expectAnswer()
	call(n2).expectAnswer()

	c.Cut(Partition{Member: "n1", FromClients: true, OnlyItsPort: true})
	established.ask().expectSilence()
	unheard := call(producer).expectSilence()

	c.Cut(Partition{Member: "n1"})
	fresh := call(n3).expectSilence()
	call(producer).expectAnswer()

	c.Cut(Partition{Member: "n1", FromClients: true})
	outsider := call(producer).expectSilence()

	c.Heal()
	for _, waiting := range []caller{established, unheard, fresh, outsider} {
		waiting.expectAnswer()
	}
}
