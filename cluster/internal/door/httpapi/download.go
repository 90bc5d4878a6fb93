package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

var contentTypes = map[format.Format]string{
	format.Lines:          "text/plain; charset=utf-8",
	format.LengthPrefixed: "application/octet-stream",
	format.NDJSON:         "application/x-ndjson",
}

// download is one GET of messagesPath.
type download struct {
	reader source
	format format.Format
	// end asks for a last record, and spans for each message's span.
	end, spans bool
}

// endRecord is the last line of a whole replay. Its cursor is where a later one carries on.
type endRecord struct {
	End format.Place `json:"end"`
}

// errorRecord is the last line of a replay that has failed.
type errorRecord struct {
	Error *fault.Error `json:"error"`
}

// serveDownload replays a recording as a response's body.
func (d *Door) serveDownload(w http.ResponseWriter, r *http.Request) error {
	p := parametersOf(r)
	name, bodyFormat := decodeMessages(r, p)
	options := decodeReplayOptions(p)
	consumer := decodeConsumer(p)
	out := download{format: bodyFormat, end: p.flag("end"), spans: p.flag("spans")}
	if (out.end || out.spans) && out.format != format.NDJSON {
		p.refuse("end and spans need format=ndjson")
	}
	if !r.ProtoAtLeast(1, 1) {
		p.refuse("in HTTP/1.0 a replay that failed would look complete; use HTTP/1.1, in any proxy too")
	}
	if p.err != nil {
		return p.err
	}
	release, taken := d.downloads.Take(admission.Host(r.RemoteAddr))
	if !taken {
		return fault.New(fault.Limit, "%s is serving %d replays over HTTP, which is its limit; "+
			"close one or raise max_replays", d.Self.Name, d.downloads.Limit())
	}
	defer release()

	var err error
	out.reader, err = d.openSource(r, name, options, consumer)
	if err != nil {
		return err
	}
	defer out.reader.Close()
	out.setHeader(w.Header())
	if r.Method == http.MethodHead {
		return nil
	}

	body := &responseBody{writer: w}
	// Lines has no room for an error, so its status waits for the first messages, in case they cannot be sent.
	if options.Follow || out.format != format.Lines {
		err = body.flush()
	}
	if options.Follow && out.format == format.NDJSON {
		stop := body.showLife()
		defer stop()
	}
	if err == nil {
		err = out.send(r.Context(), body)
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
	if reader, plain := d.reader.(*client.Reader); plain && reader.Stale() {
		header.Set("Tapedeck-Stale", "true")
	}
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
		if err != nil {
			return d.fail(out, body, fault.From(err, fault.Unavailable))
		}
	}
	if err := flush(); err != nil || !d.end {
		return err
	}
	cursor := d.reader.Cursor()
	place := format.Place{Recording: d.reader.Recording(), Position: cursor.Position, Span: cursor.Span}
	return json.NewEncoder(body).Encode(endRecord{End: place})
}

// fail sends the messages that came before a failure, if the body has begun, and the failure too if the
// format has room for it.
func (d download) fail(out *format.Writer, body *responseBody, failure *fault.Error) error {
	if !body.begun || out.Flush() != nil {
		return failure
	}
	if d.format == format.NDJSON {
		_ = json.NewEncoder(body).Encode(errorRecord{Error: failure})
	}
	_ = body.flush()
	return failure
}
