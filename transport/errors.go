package transport

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	maxErrorBody = 64 << 10
	// plainToTLS is how net/http answers plain HTTP on a TLS port.
	plainToTLS = "Client sent an HTTP request to an HTTPS server"
)

type errorBody struct {
	Error *fault.Error `json:"error"`
}

// WriteError answers with {"error":{"code","message","position"}} and a status that fits the code.
// An error without a code is sent as fault.OutcomeUnknown.
func WriteError(w http.ResponseWriter, err error) {
	fallback := fault.OutcomeUnknown
	if code, ok := errors.AsType[fault.Code](err); ok {
		fallback = code
	}
	failure := fault.From(err, fallback)
	body, _ := json.Marshal(errorBody{failure}) // strings and a number cannot fail
	writeJSON(w, statusOf(failure.Code), body)
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	beginJSON(w, status)
	_, _ = w.Write(append(body, '\n'))
}

func beginJSON(w http.ResponseWriter, status int) {
	mark(w.Header())
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
}

func statusOf(code fault.Code) int {
	switch code {
	case fault.Invalid, fault.NewerFormat:
		return http.StatusBadRequest
	case fault.Unauthorized:
		return http.StatusUnauthorized
	case fault.Forbidden:
		return http.StatusForbidden
	case fault.NotFound:
		return http.StatusNotFound
	case fault.Conflict, fault.Stopped, fault.Blocked, fault.Fenced, fault.Standby:
		return http.StatusConflict
	case fault.Purged, fault.Truncated, fault.Lost:
		return http.StatusGone
	case fault.TooLarge:
		return http.StatusRequestEntityTooLarge
	case fault.OutOfRange:
		return http.StatusRequestedRangeNotSatisfiable
	case fault.WrongTarget:
		return http.StatusMisdirectedRequest
	case fault.Limit:
		return http.StatusTooManyRequests
	case fault.Unavailable:
		return http.StatusServiceUnavailable
	case fault.DiskFull:
		return http.StatusInsufficientStorage
	default:
		return http.StatusInternalServerError
	}
}

// ErrNoCA comes with the fault.WrongTarget of a plain connection to a secured member.
var ErrNoCA = errors.New("name the cluster's CA (--tls-ca)")

// refusal turns an answer that is not the wanted one into a *fault.Error.
func refusal(to Target, response *http.Response) error {
	if !marked(response.Header) {
		hint := "check the address"
		if response.StatusCode == http.StatusBadRequest {
			text, _ := io.ReadAll(io.LimitReader(response.Body, int64(len(plainToTLS))))
			if string(text) == plainToTLS {
				return fmt.Errorf("%w: %w", fault.New(fault.WrongTarget, "%s needs TLS", to.Address), ErrNoCA)
			}
			hint += ", and whether it needs TLS"
		}
		return fault.New(fault.WrongTarget, "%s answered HTTP %d, but not as a Tapedeck member: %s",
			to.Address, response.StatusCode, hint)
	}
	var body errorBody
	err := json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&body)
	if err == nil && body.Error != nil && body.Error.Code != "" {
		return body.Error
	}
	// The router and net/http refuse in plain text.
	code := fault.OutcomeUnknown
	switch status := response.StatusCode; {
	case status == http.StatusNotFound:
		code = fault.NotFound
	case status == http.StatusServiceUnavailable:
		code = fault.Unavailable
	case status < http.StatusInternalServerError:
		code = fault.Invalid
	}
	return fault.New(code, "%s answered %s %s with HTTP %d %s: check that both sides run the same release",
		to.Address, response.Request.Method, response.Request.URL.EscapedPath(),
		response.StatusCode, http.StatusText(response.StatusCode))
}

// exchangeError tells a peer that speaks another protocol from a network that failed.
func exchangeError(to Target, err error) error {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fault.New(fault.WrongTarget,
			"%s does not speak TLS: check the address and the TLS settings", to.Address)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s is not trusted: %w; %s", to.Address, err, adviceOn(untrusted.Err))
	}
	// net/http has no type for this error.
	if text := err.Error(); strings.Contains(text, "malformed HTTP") || strings.Contains(text, "malformed MIME") {
		return fault.New(fault.WrongTarget,
			"%s does not speak HTTP, so it is not a Tapedeck member: check the address", to.Address)
	}
	return fmt.Errorf("reach %s: %w", to.Address, err)
}

func adviceOn(untrusted error) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](untrusted); ok && invalid.Reason == x509.Expired {
		return "renew its certificate, or check the clocks"
	}
	if _, ok := errors.AsType[x509.HostnameError](untrusted); ok {
		return "use a host that its certificate names, or add this one to it"
	}
	return "check the address, and that --tls-ca is the CA of that cluster"
}
