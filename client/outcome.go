package client

import (
	"google.golang.org/grpc/codes"

	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// changesAccess reports whether a request revokes, suspends or resumes.
func changesAccess(request any) bool {
	switch request := request.(type) {
	case *pb.RevokeRequest:
		return !request.GetDryRun()
	case *pb.SuspendRequest:
		return !request.GetDryRun()
	case *pb.ResumeRequest:
		return true
	default:
		return false
	}
}

// tookEffect reports whether the broker says that it made a change, and could not audit it.
func tookEffect(failure *Error) bool {
	return failure.Reason == string(fault.AuditUnavailable) && failure.RetryAfter == 0
}

// unknownOutcome returns the error for a change that was sent and may take effect,
// or nil if the failure says that it will not.
func unknownOutcome(failure *Error) *Error {
	if failure.Reason == string(fault.OutcomeUnknown) {
		return failure
	}
	// The broker can see the deadline pass first. Its answer then must read like our own timeout.
	if failure.Reason != "" && failure.Reason != string(fault.Canceled) {
		return nil
	}
	switch failure.Code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		unknown := fault.UnknownOutcome("the broker did not answer (" + failure.Message + ")")
		return &Error{Code: failure.Code, Reason: string(unknown.Reason), Message: unknown.Message}
	default: // gRPC itself has refused the request.
		return nil
	}
}
