inputs: {serial: string, torque: float64, time: timestamp}
config: {source: /plant1, type: com.example.torque, subject: serial, time: time}
