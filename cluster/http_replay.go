package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/model"
)

var contentTypes = map[format.Format]string{
	format.Lines:          "text/plain; charset=utf-8",
	format.LengthPrefixed: "application/octet-stream",
	format.NDJSON:         "application/x-ndjson",
}

// download is one GET of messagesPath.
type download struct {
	reader *client.Reader
	format format.Format
	// end asks for a last record, and spans for each message's span.
	end, spans bool
}

// endRecord is the last line of a whole replay. Its cursor is where a later one carries on.
type endRecord struct {
	End format.Place `json:"end"`
}

func parseReplayOptions(p messagesRequest) client.ReplayOptions {
	options := client.ReplayOptions{
		Length: p.number("length"), Since: p.time("since"), Until: p.time("until"),
		Follow: p.flag("follow"), Stale: p.flag("stale"), AllowPurged: p.flag("allow_purged"),
	}
	from, span := p.number("from"), p.number("span")
	if from != nil {
		options.From = &model.Cursor{Position: model.Position(*from), Span: batch.SpanID(*cmp.Or(span, new(uint64)))}
	} else if span != nil {
		p.refuse("span goes with from; give both")
	}
	return options
}

func (g *gateway) replay(w http.ResponseWriter, r *http.Request) error {
	p := parseMessagesRequest(r)
	options, d := parseReplayOptions(p), download{format: p.format, end: p.flag("end"), spans: p.flag("spans")}
	if (d.end || d.spans) && d.format != format.NDJSON {
		p.refuse("end and spans need format=ndjson")
	}
	if !r.ProtoAtLeast(1, 1) {
		p.refuse("in HTTP/1.0 a replay that failed would look complete; use HTTP/1.1, in any proxy too")
	}
	if p.err != nil {
		return p.err
	}
	release, ok := g.downloads.Take(admission.Host(r.RemoteAddr))
	if !ok {
		return fault.New(fault.Limit, "%s is serving %d replays over HTTP, which is its limit; close one or raise max_replays", g.config.Name, g.downloads.Limit())
	}
	defer release()
	c, err := g.client()
	if err == nil {
		d.reader, err = c.ReplayName(r.Context(), p.name, options)
	}
	if err != nil {
		return fault.From(err, fault.Unavailable)
	}
	defer d.reader.Close()

	d.setHeader(w.Header())
	if r.Method == http.MethodHead {
		return nil
	}
	body := &responseBody{ResponseWriter: w}
	// Lines has no room for an error, so its status waits for the first messages, in case they cannot be sent.
	if options.Follow || d.format != format.Lines {
		err = body.flush()
	}
	if err == nil {
		err = d.send(r.Context(), body)
	}
	if err != nil && body.begun {
		panic(http.ErrAbortHandler) // the missing last chunk is what tells the caller
	}
	return err
}

func (d download) setHeader(header http.Header) {
	header.Set("Content-Type", contentTypes[d.format])
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cache-Control", "no-store")
	header.Set("Tapedeck-Recording", fmt.Sprint(d.reader.Recording()))
	header.Set("Tapedeck-From", fmt.Sprint(d.reader.Cursor().Position))
	if d.reader.Stale() {
		header.Set("Tapedeck-Stale", "true")
	}
}

// responseBody knows whether it is too late for an error status.
type responseBody struct {
	http.ResponseWriter
	begun bool
}

func (b *responseBody) Write(data []byte) (int, error) {
	b.begun = true
	return b.ResponseWriter.Write(data)
}

func (b *responseBody) flush() error {
	b.begun = true
	return http.NewResponseController(b.ResponseWriter).Flush()
}

// send flushes whenever it would otherwise wait.
func (d download) send(ctx context.Context, body *responseBody) error {
	out := format.NewWriter(body, d.format)
	flush := func() error { return cmp.Or(out.Flush(), body.flush()) }
	for message, err := range d.reader.Messages(ctx) {
		if err == nil {
			err = out.WriteFrom(d.reader, message, d.spans)
		}
		if err == nil && !d.reader.Buffered() {
			err = flush()
		}
		if err == nil {
			continue
		}
		failure := fault.From(err, fault.Unavailable)
		if body.begun && out.Flush() == nil {
			if d.format == format.NDJSON {
				_ = json.NewEncoder(body).Encode(map[string]*fault.Error{"error": failure})
			}
			_ = body.flush()
		}
		return failure
	}
	if err := flush(); err != nil || !d.end {
		return err
	}
	cursor := d.reader.Cursor()
	return json.NewEncoder(body).Encode(endRecord{format.Place{Recording: d.reader.Recording(), Position: cursor.Position, Span: cursor.Span}})
}
