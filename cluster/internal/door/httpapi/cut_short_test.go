package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// askHalfClosed ends a request's context under its handler, as a stop or an epoch's end does, and
// still reads the answer.
func (v visitor) askHalfClosed(method, path, body string) (status int, answer string) {
	conn := succeed(net.DialUnix("unix", nil, &net.UnixAddr{Name: v.address}))
	defer conn.Close()
	r := succeed(http.NewRequest(method, "http://localhost"+path, strings.NewReader(body)))
	r.Header.Set("Content-Type", "application/json")
	_ = r.Write(conn)
	_ = conn.CloseWrite()
	response, err := http.ReadResponse(bufio.NewReader(conn), r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(succeed(io.ReadAll(response.Body)))
}

func TestAQuestionCutShortCallsNoMemberDown(t *testing.T) {
	t.Parallel()
	port, socket := runSingle(t, cluster.DefaultConfig())
	c := succeed(client.New([]string{port.address}, client.Options{}))
	defer c.Close()
	id := succeed(c.Start(t.Context(), "orders", 1, client.StartOptions{})).ID
	if err := c.AppendAt(t.Context(), id, 0, []byte("a")); err != nil {
		t.Fatal(err)
	}
	for _, question := range []struct{ method, path, body string }{
		{http.MethodGet, api.StatusPath, ""},
		{http.MethodPost, strings.Replace(api.VerifyPath, "{id}", fmt.Sprint(id), 1), `{"until": 1}`},
	} {
		for range 200 {
			status, answer := socket.askHalfClosed(question.method, question.path, question.body)
			allUp := status == http.StatusOK && !strings.Contains(answer, "down")
			if status != http.StatusServiceUnavailable && !allUp {
				t.Errorf("%s: got %d %s", question.path, status, answer)
				break
			}
		}
	}
}
