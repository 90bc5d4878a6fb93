package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// auditedFields are the parts of a request's body that say what it acts on. Nothing else is logged.
var auditedFields = []string{
	"name", "with", "position", "channel", "source", "recording", "id", "all", "force", "cluster_id", "stage",
}

// audit serves an admin's request, and logs who asked and what came of it.
func audit(log zerolog.Logger, who, via string, next http.Handler, w http.ResponseWriter, r *http.Request) {
	var asked excerpt
	if r.Body != http.NoBody {
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(r.Body, &asked), r.Body}
	}
	answer := &auditedAnswer{ResponseWriter: w}
	outcome := string(fault.OutcomeUnknown) // this stands if the handler aborts
	defer func() {
		event := log.Info().Str("caller", who).Str("from", r.RemoteAddr).
			Str("action", actionOf(r)).Str("outcome", outcome)
		if via != "" {
			event.Str("via", via)
		}
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(asked.bytes(), &fields) // the handler has reported a bad body
		for _, name := range auditedFields {
			if value, err := json.Marshal(fields[name]); err == nil && fields[name] != nil {
				event.RawJSON(name, value)
			}
		}
		event.Msg("admin action")
	}()
	next.ServeHTTP(answer, r)
	outcome = answer.outcome()
}

// actionOf leaves out the query, where a caller may have put a secret.
func actionOf(r *http.Request) string {
	return fmt.Sprintf("%.16s %.200s", r.Method, r.URL.EscapedPath())
}

type auditedAnswer struct {
	http.ResponseWriter
	status int
	body   excerpt
}

func (a *auditedAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *auditedAnswer) WriteHeader(status int) {
	a.status = status
	a.ResponseWriter.WriteHeader(status)
}

func (a *auditedAnswer) Write(p []byte) (int, error) {
	_, _ = a.body.Write(p)
	return a.ResponseWriter.Write(p)
}

func (a *auditedAnswer) outcome() string {
	if a.status < http.StatusMultipleChoices {
		return "done"
	}
	var refusal struct{ Error fault.Error }
	_ = json.Unmarshal(a.body.bytes(), &refusal) // net/http refuses in plain text
	return cmp.Or(string(refusal.Error.Code), http.StatusText(a.status))
}

// excerpt keeps the start of what is written to it. Forwarding may still read a body after its answer.
type excerpt struct {
	mu   sync.Mutex
	kept []byte
}

func (e *excerpt) Write(p []byte) (int, error) {
	const limit = 4 << 10
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept = append(e.kept, p[:min(len(p), limit-len(e.kept))]...)
	return len(p), nil
}

func (e *excerpt) bytes() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.kept
}
