"""Running a project's trees and sandboxes on another machine, which connects to the server."""
