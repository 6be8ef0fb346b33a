# The Open OnDemand app. Passenger runs this as the user, and it runs `gpuacct web` for each request.
require "open3"

PROGRAM = ENV.fetch("GPUACCT_PROGRAM", "/usr/bin/gpuacct")
# Nothing else of a request is passed on, and no shell is involved.
CGI_VARIABLES = %w[REQUEST_METHOD SCRIPT_NAME PATH_INFO QUERY_STRING].freeze

app = lambda do |request|
  variables = CGI_VARIABLES.to_h { |name| [name, request[name].to_s] }
  output, = Open3.capture2(variables, PROGRAM, "web", binmode: true)
  head, body = output.split("\r\n\r\n", 2)
  raise "#{PROGRAM} gave no answer" if body.nil?

  headers = head.split("\r\n").to_h { |line| line.split(": ", 2) }.transform_keys(&:downcase)
  [headers.delete("status").to_i, headers, [body]]
end

run app
