package client_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport"
)

func TestARefusalAtTheDoorOrInTheSameTermDoesNotSettleAnEarlierTry(t *testing.T) {
	for _, kind := range []fault.Code{fault.Unauthorized, fault.Limit, fault.Conflict} {
		t.Run(string(kind), func(t *testing.T) { refuseAfterASilentTry(t, kind) })
	}
}

func refuseAfterASilentTry(t *testing.T, kind fault.Code) {
	var tried atomic.Bool
	member := standIn(t, "n1.a", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			_, _ = io.WriteString(w, `{"cluster_id": "c", "member": "n1.a", "leader": "n1.a", "term": 1}`)
		case r.URL.Query().Get("term") != "1":
			t.Errorf("%s does not name the leader's term", r.URL)
		case !tried.Swap(true):
			panic(http.ErrAbortHandler)
		default:
			transport.WriteError(w, fault.New(kind, "refused"))
		}
	})
	c := must(client.New([]string{member}, client.Options{}))
	defer c.Close()
	if err := c.Purge(t.Context(), 1); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("after a try that got no answer: %v", err)
	}
	wantRefusal(t, c.Purge(t.Context(), 1), kind)
}

func TestNewRefusesWhatIsNoToken(t *testing.T) {
	_, err := client.New([]string{"127.0.0.1:1"}, client.Options{Token: "app write hidden-hidden-hidden"})
	if wantRefusal(t, err, client.ErrInvalid); strings.Contains(err.Error(), "hidden") {
		t.Errorf("the secret is shown: %v", err)
	}
}
