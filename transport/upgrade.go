package transport

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	protocolPrefix = "tapedeck/"
	protocol       = protocolPrefix + "1"
	switching      = "HTTP/1.1 101 Switching Protocols\r\n" +
		"Connection: Upgrade\r\n" +
		"Upgrade: " + protocol + "\r\n" +
		versionHeader + ": 1\r\n\r\n"
)

// Upgrade turns a request made by Dialer.Open into a Conn. If it returns an error, it has already
// answered the request.
func Upgrade(w http.ResponseWriter, r *http.Request) (*Conn, error) {
	if err := checkUpgrade(r); err != nil {
		WriteError(w, err)
		return nil, err
	}
	stream, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		err := fault.New(fault.Invalid, "this connection cannot be upgraded (%v): use HTTP/1.1", err)
		WriteError(w, err)
		return nil, err
	}
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	if _, err := io.WriteString(stream, switching); err != nil {
		_ = stream.Close()
		return nil, fmt.Errorf("answer an upgrade: %w", err)
	}
	_ = stream.SetDeadline(time.Time{})
	early, _ := buffers.Peek(buffers.Reader.Buffered())
	return newConn(stream, early), nil
}

// checkUpgrade accepts a list of offers, so that a later client can name this version beside its own.
func checkUpgrade(r *http.Request) error {
	refused := fault.New(fault.Invalid, "this route takes only a GET with the header \"Upgrade: %s\"", protocol)
	if r.Method != http.MethodGet {
		return refused
	}
	for offer := range strings.SplitSeq(strings.ToLower(r.Header.Get("Upgrade")), ",") {
		number, ours := strings.CutPrefix(strings.TrimSpace(offer), protocolPrefix)
		offered, err := strconv.Atoi(number)
		switch {
		case !ours || err != nil:
		case offered == version:
			return nil
		case offered > version:
			refused = fault.New(fault.NewerFormat,
				"the caller speaks %s%d and this member only %s: upgrade the member", protocolPrefix, offered, protocol)
		}
	}
	return refused
}
