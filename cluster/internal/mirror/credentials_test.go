package mirror

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestASourceIsShownOnlyTheSourceCredentials(t *testing.T) {
	theirs, nextYear := access.Folder(t.TempDir()), time.Now().AddDate(1, 0, 0)
	must(theirs.Init(nextYear))
	must(theirs.Issue(access.Caller{Name: "n1", Role: access.Member}, nil, nextYear))
	secretFile, _, err := theirs.AddToken(access.Caller{Name: "copier", Role: access.Read}, access.MainDoor)
	secret := must(credfile.ReadSecret(must(secretFile, err)))

	source := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%d certificates, %q", len(r.TLS.PeerCertificates), r.Header.Get("Authorization"))
	}))
	keys := must(access.WatchKeys(theirs.Files("n1"), "127.0.0.1"))
	source.Listener = tls.NewListener(source.Listener, access.ServerConfig(keys))
	source.Start()
	defer source.Close()
	address := source.Listener.Addr().String()

	shown := func(credentials Credentials) string {
		options := must(credentials.options([]string{address}))
		dialer := &transport.Dialer{TLS: options.TLS, Token: options.Token}
		defer dialer.CloseIdle()
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		response, err := dialer.Do(transport.Target{Address: address}, request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body)))
	}
	credentials := Credentials{TLS: access.Files{CA: theirs.Files("n1").CA}}
	if got := shown(credentials); got != `0 certificates, ""` {
		t.Errorf("with only a CA, the source saw %s", got)
	}
	credentials.TokenFile = secretFile
	if got := shown(credentials); got != fmt.Sprintf(`0 certificates, "Bearer %s"`, secret) {
		t.Errorf("with a token, the source saw %s", got)
	}
	if _, err := credentials.options([]string{"unix:/run/tapedeck"}); err == nil {
		t.Error("a socket was taken as a source")
	}
}
