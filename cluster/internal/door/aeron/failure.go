package aeron

import (
	"errors"
	"strconv"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

// maxErrorText keeps an error within the longest message of the smallest response stream.
const maxErrorText = 2000

func failure(session control.SessionID, correlation control.CorrelationID, cause error) *control.Response {
	text := cause.Error()
	if errors.Is(cause, fault.Standby) {
		text += `; "clusterctl status" there gives the addresses for Aeron clients`
	}
	return &control.Response{
		Session: session, Correlation: correlation, Code: control.Failed, Version: control.ProtocolVersion,
		Relevant: int64(control.CodeOf(cause)), Text: printable(text),
	}
}

// printable escapes all but the ASCII that the protocol carries, since an error may quote another user's text.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() >= maxErrorText:
			return out.String() + "..."
		case ' ' <= r && r <= '~':
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
